"""The frame, the stage and step contracts, the sub-pixel layout and the network base class."""
