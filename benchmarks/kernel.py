"""One layer's decode step with rebalancing, beside stock kernels, at the shapes of Llama-3.1-8B and Qwen3-8B.

Every kernel is replayed as a CUDA graph. Where vLLM is installed, its paged FlashAttention is one of the stock kernels,
and runs before ours as it does in the plugin. `--host` times only the scheduling of a step, which needs no GPU.
"""

import argparse
import itertools
import multiprocessing
import random
import statistics
import time
from importlib.util import find_spec

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from triton.testing import do_bench_cudagraph

from evenhand.attention.arguments import Rebalancing
from evenhand.attention.groups import TokenGroup
from evenhand.attention.paged import DEFAULT_TUNING, KernelTuning, PagedRebalancer, PagedStates, find_queries
from evenhand.attention.rule import LayerScoring
from tests.support.reference import compute_attention

HEAD_COUNT, KV_HEAD_COUNT, HEAD_SIZE, PAGE_SIZE = 32, 8, 128, 16
SCORING = LayerScoring(HEAD_SIZE**-0.5)
SHAPES = list(itertools.product((1, 8, 32, 128), (2048, 8192, 32768)))
"""Row count and key count."""
SWEEP_SHAPES = [(8, 2048), (8, 8192), (32, 2048), (32, 8192), (128, 2048)]
SPAN_COUNTS = (2, 20)
NO_GROUPS = Rebalancing((), 0)


def build_rebalancing(key_count, span_count, seed=0):
    """Return spans that fill most of the prompt, start mid-page and differ in length. Each is a group."""
    edges = [37, *sorted(random.Random(seed).sample(range(38, key_count - 102), span_count - 1)), key_count - 101]
    return Rebalancing(tuple(TokenGroup((span,)) for span in itertools.pairwise(edges)), key_count - 50)


def create_rebalancer(row_count, device, tuning):
    shape = {"head_count": HEAD_COUNT, "kv_head_count": KV_HEAD_COUNT, "value_size": HEAD_SIZE}
    return PagedRebalancer(**shape, max_row_count=row_count, graph_token_count=512, device=device, tuning=tuning)


def measure_microseconds(function, milliseconds=10):
    return do_bench_cudagraph(function, rep=milliseconds, return_mode="median") * 1e3


class DecodeStep:
    def __init__(self, row_count, key_count):
        self.row_count, self.key_count = row_count, key_count
        options = {"device": "cuda", "dtype": torch.bfloat16}
        self.query = 2 * torch.randn(row_count, HEAD_COUNT, HEAD_SIZE, **options)
        self.output = torch.empty_like(self.query)
        # vLLM's default layout, with the pages in random order.
        cache = torch.randn(row_count * key_count // PAGE_SIZE, PAGE_SIZE, KV_HEAD_COUNT, 2 * HEAD_SIZE, **options)
        page_table = torch.randperm(len(cache), device="cuda").int().view(row_count, -1)
        lengths = torch.full((row_count,), key_count, dtype=torch.int32, device="cuda")
        self.states = PagedStates(*cache.transpose(1, 2).split(HEAD_SIZE, -1), page_table, lengths)
        self.unpaged = [states[page_table.long()].transpose(1, 2).flatten(2, 3) for states in self.states[:2]]

    def find_stock_kernels(self):
        """Return the stock kernels that this GPU can run, by name."""

        def run_sdpa(backend):
            with sdpa_kernel(backend):
                scaled_dot_product_attention(self.query[:, :, None], *self.unpaged, enable_gqa=True)

        kernels = {"vLLM": self.bind_vllm_flash(self.states.lengths)} if find_spec("vllm") else {}
        for name, backend in {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}.items():
            try:
                run_sdpa(backend)
            except RuntimeError:
                continue
            kernels[name] = lambda backend=backend: run_sdpa(backend)
        return kernels

    def bind_vllm_flash(self, lengths):
        from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func, get_flash_attn_version

        arguments = {
            "q": self.query,
            "k": self.states.keys.transpose(1, 2),
            "v": self.states.values.transpose(1, 2),
            "out": self.output,
            "cu_seqlens_q": torch.arange(self.row_count + 1, dtype=torch.int32, device="cuda"),
            "max_seqlen_q": 1,
            "seqused_k": lengths,
            "max_seqlen_k": self.key_count,
            "softmax_scale": SCORING.scale,
            "causal": True,
            "block_table": self.states.page_table,
            "fa_version": get_flash_attn_version(head_size=HEAD_SIZE),
        }
        return lambda: flash_attn_varlen_func(**arguments)

    def bind_kernels(self, rows, tuning=DEFAULT_TUNING, stock_kernel=None):
        """Return a function that runs the stock kernel, if there is one, and then ours for the rows with spans."""
        rebalancer, query_starts = (
            create_rebalancer(self.row_count, self.query.device, tuning),
            range(self.row_count + 1),
        )
        queries = find_queries(rows, query_starts, [self.key_count] * self.row_count)
        rebalancer.schedule_queries(queries)
        if find_spec("vllm"):
            stock_kernel = self.bind_vllm_flash(
                rebalancer.get_stock_lengths(queries, query_starts, self.states.lengths)
            )

        def run_kernels():
            if stock_kernel:
                stock_kernel()
            rebalancer.overwrite_output(self.query, self.states, SCORING, self.output)

        return run_kernels

    def build_rows(self, span_count):
        """Return different spans for each row, or no groups at all, which is our plain paged decode."""
        return {
            row: build_rebalancing(self.key_count, span_count, row) if span_count else NO_GROUPS
            for row in range(self.row_count)
        }

    def measure_error(self, groups):
        """Return the first row's relative error against the float64 reference."""
        expected = compute_attention(self.query[0, :, None], *(states[0] for states in self.unpaged), groups)[:, 0]
        return ((self.output[0] - expected).norm() / expected.norm()).item()


def compare_kernels(step):
    kernels = step.find_stock_kernels()
    stock_times = {name: measure_microseconds(kernel) for name, kernel in kernels.items()}
    fastest = min(stock_times, key=stock_times.get)
    preceding = "vLLM" if "vLLM" in kernels else fastest
    idle_time = measure_microseconds(step.bind_kernels({}, stock_kernel=kernels[preceding]))
    plain_time = measure_microseconds(step.bind_kernels(step.build_rows(0)))
    cells = [f"{fastest} {stock_times[fastest]:.1f} us", f"no spans {idle_time / stock_times[preceding]:.3f}"]
    for span_count in SPAN_COUNTS:
        rows = step.build_rows(span_count)
        duration = measure_microseconds(step.bind_kernels(rows))
        ratios = f"{duration / plain_time:.3f} of plain, {duration / stock_times[fastest]:.3f} of stock"
        cells.append(f"{span_count} spans {ratios}, error {step.measure_error(rows[0].groups):.0e}")
    return " | ".join(cells)


def compile_tuning(tuning):
    """Fill Triton's disk cache for `tuning`."""
    DecodeStep(8, 2048).bind_kernels({}, tuning)()


def sweep_tunings(tunings):
    """Print each tuning's time against the fastest stock kernel, with no groups and with the most spans."""
    with multiprocessing.get_context("spawn").Pool(8) as pool:
        pool.map(compile_tuning, tunings)
    steps = [DecodeStep(*shape) for shape in SWEEP_SHAPES]
    stock_times = [min(map(measure_microseconds, step.find_stock_kernels().values())) for step in steps]
    batches = [[step.build_rows(span_count) for span_count in (0, max(SPAN_COUNTS))] for step in steps]
    print(*KernelTuning._fields, "|", *SWEEP_SHAPES)
    for tuning in tunings:
        cells = (
            "/".join(f"{measure_microseconds(step.bind_kernels(rows, tuning), 1) / stock_time:.3f}" for rows in batch)
            for step, stock_time, batch in zip(steps, stock_times, batches, strict=True)
        )
        print(*tuning, "|", *cells, flush=True)


def list_tunings():
    tilings = [(16384, 5, 4, 2), (16384, 3, 4, 3), (8192, 5, 4, 4), (8192, 5, 2, 4), (8192, 7, 2, 4), (4096, 7, 1, 8)]
    return [KernelTuning(*tiling, *split) for tiling in tilings for split in ((1, 256), (2, 256), (4, 128))]


def measure_scheduling(row_count, key_count):
    """Return the CPU time to schedule one step for all layers, split as for an H100's 132 processors."""
    tuning = DEFAULT_TUNING._replace(programs_per_processor=132 * DEFAULT_TUNING.programs_per_processor)
    rebalancer = create_rebalancer(row_count, torch.device("cpu"), tuning)
    lengths, query_starts = torch.full((row_count,), key_count, dtype=torch.int32), range(row_count + 1)
    rows = {row: build_rebalancing(key_count, max(SPAN_COUNTS), row) for row in range(row_count)}
    durations = []
    for step in range(512):
        started = time.process_time()
        queries = find_queries(rows, query_starts, [key_count + step + row for row in range(row_count)])
        rebalancer.get_stock_lengths(queries, query_starts, lengths)
        rebalancer.schedule_queries(queries)
        durations.append(time.process_time() - started)
    return f"{statistics.mean(durations) * 1e6:.0f} us per step"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--sweep", action="store_true", help="compare other KernelTuning values on this GPU")
    modes.add_argument("--host", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.host or torch.cuda.is_available()):
        parser.error("there is no GPU here; only --host can run")
    print("CPU" if arguments.host else torch.cuda.get_device_name())
    if arguments.sweep:
        sweep_tunings(list_tunings())
        return
    for shape in SHAPES:
        try:
            result = measure_scheduling(*shape) if arguments.host else compare_kernels(DecodeStep(*shape))
        except torch.OutOfMemoryError:
            result = "does not fit this GPU"
        torch.cuda.empty_cache()
        print("{:3} rows, {:5} keys: {}".format(*shape, result), flush=True)


if __name__ == "__main__":
    main()
