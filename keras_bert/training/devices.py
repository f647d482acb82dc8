"""Which devices do the work, and saying so, since TensorFlow falls back on the CPU without a word."""

import glob
import logging
import os

import tensorflow as tf

from keras_bert.cores import available_cores
from keras_bert.internals import is_default

logger = logging.getLogger(__name__)


def is_tpu(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.TPUStrategy | tf.distribute.experimental.TPUStrategy)


def gpus_of(strategy: tf.distribute.Strategy) -> list[tf.config.PhysicalDevice]:
    """The visible GPUs, unless the strategy keeps to other devices."""
    uses_gpus = is_default(strategy) or any("GPU" in device.upper() for device in strategy.extended.worker_devices)
    return list(tf.config.get_visible_devices("GPU")) if uses_gpus else []


def gpu_generation(strategy: tf.distribute.Strategy) -> int:
    """The lowest compute capability among its GPUs: 8 for Ampere, 9 for Hopper, and 0 with no GPU."""
    details = map(tf.config.experimental.get_device_details, gpus_of(strategy))
    return int(min((each.get("compute_capability", (0,))[0] for each in details), default=0))


def share_gpus(use_all: bool) -> None:
    """Takes a GPU's memory only as it is needed, and hides all but the first unless all will work.

    Call it before anything else uses TensorFlow, which would take all the memory of every GPU.
    """
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if len(gpus := tf.config.get_visible_devices("GPU")) > 1 and not use_all:
        tf.config.set_visible_devices(gpus[0], "GPU")


def has_accelerator(strategy: tf.distribute.Strategy) -> bool:
    return is_tpu(strategy) or bool(gpus_of(strategy))


def report_cpu() -> None:
    """For work that no accelerator could do."""
    logger.info("Devices: the CPU, %d cores.", available_cores())


def report(strategy: tf.distribute.Strategy | None = None) -> None:
    """Logs the strategy's devices, or the one that TensorFlow picks, and warns of a GPU that it cannot use."""
    gpus = tf.config.list_physical_devices("GPU")
    if strategy is not None and not is_default(strategy):
        local = ", ".join(device.partition("device:")[2] for device in strategy.extended.worker_devices)
        logger.info("Devices: %s. Replicas in all: %d.", local, strategy.num_replicas_in_sync)
    elif gpus:
        logger.info("Devices: GPU:0 (%s).", tf.config.experimental.get_device_details(gpus[0]).get("device_name"))
    else:
        report_cpu()
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not gpus and not is_hidden and has_nvidia_gpu():
        logger.warning(
            "This machine has an NVIDIA GPU that TensorFlow cannot use. Install this package's `gpu` extra, which "
            "brings CUDA. To see what TensorFlow lacks, set TF_CPP_MIN_LOG_LEVEL=0."
        )


def has_nvidia_gpu() -> bool:
    """By the driver's device files, or its library under WSL."""
    return bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.so*"))
