"""Uses a library that depends on onnxruntime, and saves its answers: dependents.py NAME FILE.npz"""

import os
import re
import sys
from pathlib import Path

import numpy as np

SENTENCES = ["A headrace leads water to the wheel.", "Bread needs flour, water, salt and time."]
MINILM = "Xenova/all-MiniLM-L6-v2"
CACHE = Path(os.environ.get("HEADRACE_MODEL_CACHE") or Path(__file__).parents[3] / "build/models")


def optimum_features():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx"
    )
    tokens = AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    return [model(**tokens).last_hidden_state]


def optimum_generation():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name, folder = "distilbert/distilgpt2", CACHE / "optimum-distilgpt2"
    if not folder.exists():
        ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained(folder)
    prompt = AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    models = (
        ORTModelForCausalLM.from_pretrained(folder, use_io_binding=on) for on in (False, True)
    )
    return [model.generate(**prompt, max_new_tokens=24, do_sample=False) for model in models]


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        MINILM, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return [model.encode(SENTENCES)]


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    folder = snapshot_download(MINILM, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    return list(TextEmbedding(MINILM, specific_model_path=folder).embed(SENTENCES))


def rapidocr():
    import cv2
    from rapidocr import RapidOCR

    page = np.full((160, 640, 3), 255, np.uint8)
    for row, line in enumerate(("Water turns the wheel", "Invoice 2718")):
        cv2.putText(page, line, (20, 60 + 60 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.3, (0, 0, 0), 2)
    found = RapidOCR()(page)
    assert "2718" in found.txts[-1]
    return [np.array(found.txts), found.boxes, found.scores]


def speech():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    )
    chunks = voice.synthesize(" ".join(SENTENCES), SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def piper():
    return [speech()]


def speech_between_silences():
    """At 16 kHz."""
    voiced = speech()
    resampled = np.interp(np.arange(0, len(voiced), 22050 / 16000), np.arange(len(voiced)), voiced)
    return np.pad(resampled, 16000).astype(np.float32)


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio = torch.tensor(speech_between_silences())
    model = load_silero_vad(onnx=True)
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)]
    assert spans
    return [np.array(spans), model.audio_forward(audio, 16000)]


def faster_whisper():
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = speech_between_silences()
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio)]
    assert spans
    return [np.array(spans), get_vad_model()(audio[: len(audio) // 512 * 512])]


def sherpa_onnx():
    """It links a copy of the C library that lies in its own package."""
    from importlib.metadata import distribution

    from sherpa_onnx import VadModelConfig, VoiceActivityDetector

    config = VadModelConfig()
    model = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    config.silero_vad.model = str(model)
    detector = VoiceActivityDetector(config, buffer_size_in_seconds=30)
    for window in np.array_split(speech_between_silences(), 200):
        detector.accept_waveform(window)
    detector.flush()
    return [np.array([detector.front.start, len(detector.front.samples)])]


def kreuzberg():
    """It is written in Rust, on the crate `ort`, and bundles the C library."""
    from huggingface_hub import constants, snapshot_download
    from kreuzberg import EmbeddingConfig, EmbeddingModelType, embed_sync

    snapshot_download(MINILM, allow_patterns=["*.json", "onnx/model.onnx"])
    model = EmbeddingModelType.custom(MINILM, 384)
    return embed_sync(SENTENCES, EmbeddingConfig(model=model, cache_dir=constants.HF_HUB_CACHE))


def magika():
    from magika import Magika

    results = Magika().identify_paths([__file__, Path(__file__).parents[3] / "README.md"])
    assert [result.output.label for result in results] == ["python", "markdown"]
    return [[result.score for result in results]]


def ultralytics():
    """The weights are seeded, and the normalizations fitted to the photograph."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(Path.cwd()))
    import cv2
    import torch
    from ultralytics import ASSETS, YOLO

    torch.manual_seed(0)
    model = YOLO("yolo11n.yaml")
    photograph = cv2.resize(cv2.imread(str(ASSETS / "bus.jpg")), (320, 320))
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    pixels = torch.tensor(photograph).flip(2).permute(2, 0, 1)[None] / 255
    model.model.train()(pixels)
    exported = YOLO(model.export(format="onnx", imgsz=320, simplify=False), task="detect")
    (found,) = exported.predict(photograph, imgsz=320, conf=1e-4, max_det=5, device="cpu")
    assert len(found.boxes.conf.unique()) == 5  # Ties could be ranked either way.
    return [found.boxes.xyxy, found.boxes.conf, found.boxes.cls.int()]


def mapped_runtimes():
    pattern = r"/.*/(?:libonnxruntime|onnxruntime_pybind|libheadrace\.so)[^/\n]*"
    files = re.findall(pattern, Path("/proc/self/maps").read_text())
    ours = r"/headrace/(libheadrace\.so|ort/[^/]*)$"
    return sorted({"headrace" if re.search(ours, file) else "onnxruntime" for file in files})


if __name__ == "__main__":
    answers = globals()[sys.argv[1]]()
    np.savez(sys.argv[2], *map(np.asarray, answers), runtimes=mapped_runtimes())
