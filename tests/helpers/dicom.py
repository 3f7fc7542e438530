"""Making DICOM files."""

import io

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate


def _create_dataset(syntax, height, width, frame_count, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID = uid.VideoEndoscopicImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    default_tags = {"PatientName": "CANARY^Eve", "Rows": height, "Columns": width, "FrameTime": 500}
    default_tags |= {
        "SamplesPerPixel": 3,
        "PhotometricInterpretation": "RGB",
        "PlanarConfiguration": 0,
    }
    default_tags |= {
        "BitsAllocated": 8,
        "BitsStored": 8,
        "PixelRepresentation": 0,
        "NumberOfFrames": frame_count,
    }
    for name, value in (default_tags | tags).items():
        setattr(dataset, name, value)
    dataset.HighBit = dataset.BitsStored - 1
    return dataset


def wrap_video(path, video, fragments, syntax=uid.MPEG4HP41F, size=(40, 48)):
    dataset = _create_dataset(syntax, *size, 1, PhotometricInterpretation="YBR_PARTIAL_420")
    dataset.PixelData = encapsulate([video.read_bytes()], fragments, has_bot=False)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_frames(path, frames, syntax=uid.ExplicitVRLittleEndian, fragments=1, table=True, **tags):
    is_jpeg = syntax == uid.JPEGBaseline8Bit
    tags = ({"PhotometricInterpretation": "YBR_FULL"} if is_jpeg else {}) | tags
    initial_syntax = uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
    dataset = _create_dataset(initial_syntax, *frames[0].shape[:2], len(frames), **tags)
    if is_jpeg:
        dataset.PixelData = encapsulate(list(map(encode_jpeg, frames)), fragments, table)
    else:
        dataset.PixelData = np.stack(frames).tobytes()
        dataset["PixelData"].VR = "OB" if dataset.BitsAllocated == 8 else "OW"
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_codestreams(path, codestreams, syntax=uid.JPEGBaseline8Bit, size=(40, 48), **tags):
    dataset = _create_dataset(syntax, *size, len(codestreams), **tags)
    dataset.PixelData = encapsulate(codestreams)
    dataset.save_as(path, enforce_file_format=True)
    return path


def encode_jpeg(image, subsampling=0, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=98, subsampling=subsampling, **options)
    return file.getvalue()
