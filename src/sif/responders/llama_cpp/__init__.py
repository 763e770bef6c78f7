"""GGUF files as a responder, through llama.cpp's own server. It needs no torch."""

from sif.responders.llama_cpp.files import GgufFiles, find_gguf, is_gguf
from sif.responders.llama_cpp.server import served

__all__ = ["GgufFiles", "find_gguf", "is_gguf", "served"]
