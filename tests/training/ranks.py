"""What each rank's process runs."""

import torch

from tests.tiny import trainer_and_batches


def gradients(settings):
    """Of the second step, by when DistributedDataParallel has laid out its buckets."""
    trainer, batches = trainer_and_batches(settings)
    for batch in batches.between(0, 2):
        trainer.train_on(batch)
    return {name: weight.grad for name, weight in trainer.model.named_parameters() if weight.requires_grad}


def save_gradients(rank, settings, folder):
    torch.distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    torch.save(gradients(settings), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
