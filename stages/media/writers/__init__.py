"""Writers for video, images, audio, tables and source recordings."""
