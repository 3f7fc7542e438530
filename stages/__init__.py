"""The frame, the stage contract and the stages. Knows nothing of ZeroMQ."""
