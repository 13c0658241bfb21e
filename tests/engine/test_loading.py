import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from evenhand.engine import loading
from evenhand.engine.quantization import Int8Linear, supports_onednn
from evenhand.errors import SetupError
from tests.engine.chats import SIDES, generate_choice, generate_text
from tests.support.tiny_models import create_tiny_model, create_tiny_tokenizer

NEEDS_ONEDNN = pytest.mark.skipif(not supports_onednn(torch.device("cpu")), reason="needs an x86 CPU")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"dtype": "int3"}, "dtype 'int3'"), ({"device": "gpu"}, "device 'gpu'"), ({"adapter": "none"}, "adapter 'none'")],
)
async def test_invalid_option_error(start_backend, model_directory, options, cause):
    with pytest.raises(SetupError, match=cause):
        await start_backend(model_directory, **options)


@pytest.mark.parametrize("name", ["not a model!", "./no/such/folder"])
async def test_invalid_model_name_error(start_backend, name):
    with pytest.raises(SetupError, match="Hugging Face model id or a directory") as error:
        await start_backend(name)
    assert name in str(error.value)


async def test_missing_chat_template_error(start_backend, tmp_path):
    with pytest.raises(SetupError, match="no chat template"):
        await start_backend(create_tiny_model(tmp_path, template=None))


async def test_truncated_weights_error(start_backend, tmp_path):
    weights = create_tiny_model(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(SetupError, match="could not be loaded"):
        await start_backend(tmp_path)


@pytest.mark.parametrize(
    ("architecture", "config", "cause"),
    [
        ("llama", {"layer_types": ["chunked_attention", "full_attention"]}, "chunked_attention"),
        ("llama", {"layer_types": ["hybrid", "full_attention"]}, "neither"),
        ("lfm2", {"layer_types": ["conv"] * 4}, "no softmax attention"),
        ("bloom", {}, "attention interface"),
    ],
)
async def test_unsupported_architecture_error(start_backend, tmp_path, architecture, config, cause):
    with pytest.raises(SetupError, match=cause):
        await start_backend(create_tiny_model(tmp_path, architecture, **config))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", pytest.param("int8", marks=NEEDS_ONEDNN)])
async def test_reduced_precision_is_near_float32(start_backend, backend, model_directory, dtype):
    served = [backend, await start_backend(model_directory, dtype=dtype)]
    answers = [await generate_choice(each, groups=SIDES, logprobs=True) for each in served]
    full, reduced = (answer["logprobs"]["content"][0]["logprob"] for answer in answers)
    assert 0 < abs(full - reduced) < 0.2


async def test_adapter_is_merged_or_rejected(start_backend, backend, model_directory, tmp_path):
    torch.manual_seed(0)
    lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(model_directory), lora)
    model.save_pretrained(adapter := str(tmp_path / "adapter"))
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    create_tiny_tokenizer().save_pretrained(tmp_path / "merged")

    adapted = await generate_text(await start_backend(model_directory, adapter=adapter), groups=SIDES)
    assert (
        adapted
        == await generate_text(await start_backend(tmp_path / "merged"), groups=SIDES)
        != await generate_text(backend, groups=SIDES)
    )
    for config in ({"hidden_size": 32}, {"num_hidden_layers": 3}):
        with pytest.raises(SetupError, match="does not fit"):
            await start_backend(create_tiny_model(tmp_path / "other", **config), adapter=adapter)


@NEEDS_ONEDNN
@pytest.mark.parametrize(
    ("threshold", "trainable", "is_int8"), [(1e4, False, True), (1e4, True, False), (1e6, False, False)]
)
def test_auto_dtype_quantizes_large_models(model_directory, monkeypatch, threshold, trainable, is_int8):
    monkeypatch.setattr(loading, "_INT8_PARAMETER_COUNT", threshold)
    model = loading.load_model(str(model_directory), "auto", "cpu", None, trainable=trainable).model
    assert isinstance(model.lm_head, Int8Linear) == is_int8


def test_int8_for_training_error(model_directory):
    with pytest.raises(SetupError, match="only for inference"):
        loading.load_model(str(model_directory), "int8", "cpu", None, trainable=True)
