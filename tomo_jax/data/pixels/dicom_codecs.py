"""A pydicom plugin for the kinds of JPEG that Pillow lacks: lossless, 12-bit and JPEG-LS.

Of pydicom's own plugins for them, GDCM aborts the program on a damaged file, and libjpeg is GPL.
"""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import pixels, uid

_SYNTAXES = (
    *(uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1),
    *uid.JPEGLSTransferSyntaxes,
)


def plugin_for(syntax: uid.UID) -> str:
    """Empty where pydicom may choose."""
    if syntax in _SYNTAXES:
        return __name__
    return "pillow" if "pillow" in pixels.get_decoder(syntax).available_plugins else ""


def is_available(syntax: str) -> bool:
    return syntax in _SYNTAXES


def decode_frame(stream: bytes, runner: Any) -> bytes:
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        decoded = imagecodecs.jpegls_decode(stream)
    else:
        # Naming one colour space twice leaves the conversion to pydicom, which knows the real one.
        space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        decoded = imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return np.asarray(decoded, f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in _SYNTAXES:
    pixels.get_decoder(_syntax).add_plugin(__name__, (__name__, decode_frame.__name__))
