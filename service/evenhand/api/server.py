"""Runs the app under uvicorn, in one process or several."""

import asyncio
import copy
import gc
import logging
import os
import socket
import sys
import tempfile
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.config import LOGGING_CONFIG
from uvicorn.supervisors import Multiprocess

from evenhand.api.app import create_app
from evenhand.config.settings import Settings
from evenhand.errors import SetupError
from evenhand.monitoring.history import MULTIPROCESS_VARIABLE

logger = logging.getLogger("evenhand")


def run_server(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM, then let running requests finish."""
    if not (settings.is_on_loopback or settings.api_keys or settings.pass_credentials):
        raise SetupError(
            f"Refusing to listen on {settings.host} without API keys. Set EVENHAND_API_KEYS, or set "
            "EVENHAND_PASS_CREDENTIALS=true to let the upstream check each client's own key."
        )
    # Built before anything listens, so that bad settings end in one clear line also with several workers.
    app = _create_worker_app(settings)
    with _bind_socket(settings) as listener:
        if settings.workers == 1:
            config = _create_config(settings, app)
            with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
                runner.run(_serve_app(app, config, listener))
            return
        with tempfile.TemporaryDirectory(prefix="evenhand-metrics-") as directory:
            os.environ[MULTIPROCESS_VARIABLE] = directory
            config = _create_config(settings, partial(_create_worker_app, settings), factory=True)
            _log_address(listener)
            Multiprocess(config, sockets=[listener]).run()


def _create_worker_app(settings: Settings) -> FastAPI:
    # A thread that parses or reports a large request releases the GIL to the event loop this often.
    sys.setswitchinterval(0.001)
    app = create_app(settings)
    # Plans make many short-lived objects and few cycles. A full collection would walk every module and stall all.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    return app


async def _serve_app(app: FastAPI, config: uvicorn.Config, listener: socket.socket) -> None:
    # Ahead of the lifespan, where uvicorn would turn a SetupError into a traceback.
    await app.state.gateway.start()
    _log_address(listener)
    await uvicorn.Server(config).serve([listener])


def _bind_socket(settings: Settings) -> socket.socket:
    """Bind before a model loads, so that a port conflict is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise SetupError(f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}.") from None
    return listener


def _log_address(listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    logger.info("Serving at http://%s:%d/v1", f"[{host}]" if ":" in host else host, port)


def _create_config(settings: Settings, app: Any, *, factory: bool = False) -> uvicorn.Config:
    log_config = copy.deepcopy(LOGGING_CONFIG)
    log_config["handlers"]["bare"] = {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"}
    level = settings.log_level.upper()
    log_config["loggers"]["evenhand"] = {"handlers": ["default"], "level": level, "propagate": False}
    log_config["loggers"]["evenhand.verdicts"] = {"handlers": ["bare"], "level": level, "propagate": False}
    return uvicorn.Config(
        app,
        factory=factory,
        workers=settings.workers,
        log_config=log_config,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        # Longer than load balancers and SDKs keep a connection idle, so that they are the ones to close it.
        timeout_keep_alive=75,
        # A worker answers only after its imports. Under CPU throttling, the default of 5 s restarts it forever.
        timeout_worker_healthcheck=60,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
