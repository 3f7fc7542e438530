"""The ZeroMQ channels and the messages that they carry."""
