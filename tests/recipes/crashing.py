"""Decoders that end their process on marked inputs. Children import them."""

import faulthandler
import os
import signal

from shardprep.codecs.arrays.hdf5 import Hdf5Lister
from shardprep.codecs.image import probe as image_probe
from shardprep.recipes.speech import decoding

MARK = b"CRASH"


def crash():
    faulthandler.disable()
    os.kill(os.getpid(), signal.SIGSEGV)


def count_pdf(file):
    if MARK in (file if isinstance(file, bytes) else os.fsencode(file)):
        crash()
    return image_probe.count_pdf(file)


def size_by_decoder(data, max_pixels):
    return crash() if MARK in data else image_probe.size_by_decoder(data, max_pixels)


def probe(path, data):
    return crash() if MARK in os.fsencode(path) else decoding._probe_apart(path, data)


class Hdf5File(Hdf5Lister):
    def __call__(self, question, group, argument):
        if question == "items" and "CRASH" in argument:
            crash()
        return super().__call__(question, group, argument)


def preprocess(utterance_id, data):
    return crash() if utterance_id == "utt00" else data
