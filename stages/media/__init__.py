"""Reading and writing video, images and DICOM."""
