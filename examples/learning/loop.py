"""A training loop that can be killed at any moment, and goes on as if it had not been."""

import argparse

import torch
from tqdm import tqdm

import stable_world as sw


def train(model, clips, cfg, logger, normalization=None):
    """Minimize the sum of ``model.losses(batch)``, from the last checkpoint if there is one."""
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, cfg.lr, cfg.steps, pct_start=0.1)
    done = 0
    if logger.has_checkpoint:
        done = logger.load_last_training_state(model, optimizer, scheduler).step
    batches = sw.runs.step_batches(clips, cfg.batch_size, cfg.steps, start=done, seed=cfg.seed)
    with tqdm(batches, "Training", cfg.steps, initial=done, unit="step") as bar:
        for step, batch in enumerate(bar, done + 1):
            losses = model.losses(batch)
            loss = sum(losses.values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            logger.log_dict({"loss": loss, **losses}, step)
            bar.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
            if step % cfg.save_every == 0 or step == cfg.steps:
                logger.save_checkpoint(
                    step, model, optimizer, scheduler, normalization=normalization
                )


def parse_config(defaults, description):
    """Every entry of ``defaults`` can be set on the command line, as in ``--steps 100``."""
    parser = argparse.ArgumentParser(description=description)
    for name, value in defaults.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=type(value), default=value, help=f"default: {value}")
    return parser.parse_args()
