"""DICOM files and series. No patient name or date is read."""
