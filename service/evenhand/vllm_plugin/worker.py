"""The hooks into each worker process. If the model is unsupported, they leave vLLM's own code unchanged."""

import logging
from functools import wraps
from typing import Any

from vllm.v1.worker.worker_base import WorkerWrapperBase

logger = logging.getLogger("vllm.evenhand")


def install_worker_hooks() -> None:
    init_device = WorkerWrapperBase.init_device

    @wraps(init_device)
    def init_device_and_wrap_runner(wrapper: Any) -> None:
        init_device(wrapper)
        _wrap_load_model(wrapper, wrapper.worker.model_runner)

    WorkerWrapperBase.init_device = init_device_and_wrap_runner
    WorkerWrapperBase.evenhand_status = lambda wrapper: wrapper.evenhand_worker_status


def _wrap_load_model(wrapper: Any, runner: Any) -> None:
    # Imported in workers only, since these modules load GPU code.
    from evenhand.vllm_plugin.batch import BatchTracker
    from evenhand.vllm_plugin.layers import install_layer_hooks
    from evenhand.vllm_plugin.limits import find_unsupported_features, get_softmax_layers

    load_model = runner.load_model

    @wraps(load_model)
    def load_model_and_install_hooks(*args: Any, **kwargs: Any) -> None:
        load_model(*args, **kwargs)
        layers = get_softmax_layers(runner.vllm_config)
        if reasons := find_unsupported_features(runner.vllm_config):
            logger.warning("Evenhand serves without rebalancing, which does not support %s.", "; ".join(reasons))
            layers = {}
        else:
            install_layer_hooks(runner, layers, BatchTracker(runner))
        layer_names = [type(layer.impl).__name__ for layer in layers.values()]
        wrapper.evenhand_worker_status = {"layers": layer_names, "unsupported": reasons}

    runner.load_model = load_model_and_install_hooks
