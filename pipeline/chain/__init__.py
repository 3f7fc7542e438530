"""Loading the networks and building the stages that the settings ask for."""
