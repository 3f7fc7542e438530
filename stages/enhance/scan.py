"""The selective scan and the block built around it, in plain tensor operations."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHUNK_LENGTH = 32
STATE_SIZE = 8


def selective_scan(values: Tensor, log_decay: Tensor, write: Tensor, read: Tensor) -> Tensor:
    """Run the linear recurrence of a selective state-space model in both directions, and add them.

    Forwards, it computes `h[t] = exp(log_decay[t]) h[t-1] + write[t] ⊗ values[t]`, and gives
    `y[t] = read[t] · h[t]`. `write` and `read` are Mamba's B and C.

    Shapes are (sequences, length, channels), with no channels for `log_decay`. One decay for all
    channels (as in Mamba-2) makes each chunk a few matrix products, with no loop over time.
    """
    length = values.shape[1]
    values, log_decay, write, read = map(_split_chunks, (values, log_decay[..., None], write, read))
    inclusive = log_decay.cumsum(2)
    exclusive = inclusive - log_decay
    # One matrix holds both directions: forwards below its diagonal, and backwards above it.
    log_matrix = torch.minimum(inclusive - inclusive.mT, exclusive.mT - exclusive)
    direction_count = 1 + torch.eye(CHUNK_LENGTH, device=values.device)
    outputs = (_compute_decay(log_matrix) * direction_count * (read @ write.mT)) @ values

    if values.shape[1] > 1:
        total = inclusive[:, :, -1:]
        writes = [write * _compute_decay(total - inclusive), write * _compute_decay(exclusive)]
        forward, backward = (torch.cat(writes, -1).mT @ values).flatten(2).chunk(2, -1)
        carried = [
            _carry_states(forward, total[..., 0]),
            _carry_states(backward.flip(1), total[..., 0].flip(1)).flip(1),
        ]
        reads = [read * _compute_decay(inclusive), read * _compute_decay(total - exclusive)]
        states = torch.cat(carried, -1).unflatten(-1, (-1, values.shape[-1]))
        outputs = outputs + torch.cat(reads, -1) @ states
    return outputs.flatten(1, 2)[:, :length]


def _carry_states(states: Tensor, log_decay: Tensor) -> Tensor:
    """Return the state that enters each chunk, given the one that each produces from zero.

    The shapes are (sequences, chunks, size) and (sequences, chunks, 1).
    """
    count = states.shape[1]
    states, log_decay = map(_split_chunks, (states, log_decay))
    inclusive = log_decay.cumsum(2)
    exclusive = inclusive - log_decay
    is_earlier = states.new_ones(CHUNK_LENGTH, CHUNK_LENGTH).tril(-1)
    carried = (_compute_decay(exclusive - inclusive.mT) * is_earlier) @ states
    if states.shape[1] > 1:
        total = inclusive[:, :, -1:]
        group_states = _compute_decay(total - inclusive).mT @ states
        entering = _carry_states(group_states[:, :, 0], total[:, :, 0])
        carried = torch.addcmul(carried, _compute_decay(exclusive), entering[:, :, None])
    return carried.flatten(1, 2)[:, :count]


def _split_chunks(sequences: Tensor) -> Tensor:
    if padding := -sequences.shape[1] % CHUNK_LENGTH:
        sequences = F.pad(sequences, (0, 0, 0, padding))
    return sequences.unflatten(1, (-1, CHUNK_LENGTH))


def _compute_decay(log_decay: Tensor) -> Tensor:
    # The floor keeps out denormal numbers, which are many times slower on a CPU.
    return log_decay.clamp(-30, 0).exp()


class ScanBlock(nn.Module):
    """Channel attention, a scan in four directions, and a feed-forward layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Stored tensor names: `attend` is the channel attention, `select` the scan's input
        # projection, and `merge` its output projection.
        self.attend = nn.Sequential(
            nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width), nn.Sigmoid()
        )
        self.split_sizes = [width, width, STATE_SIZE, STATE_SIZE, 1]
        self.select = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, sum(self.split_sizes)))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.movedim(1, -1)
        tokens = tokens * (2 * self.attend(tokens.mean((1, 2), keepdim=True)))
        gate, projected = self.select(tokens).float().tensor_split([tokens.shape[-1]], dim=-1)
        columns = self._scan_rows(projected.transpose(1, 2)).transpose(1, 2)
        scanned = self._scan_rows(projected) + columns
        tokens = tokens + self.merge(scanned * F.silu(gate))
        return (tokens + self.feed_forward(tokens)).movedim(-1, 1)

    def _scan_rows(self, projected: Tensor) -> Tensor:
        """Return these two directions' terms of the mean over all four."""
        values, write, read, step = projected.flatten(1, 2).split(self.split_sizes[1:], -1)
        step = F.softplus(step - 2)
        # Long sums of small decays need float32.
        with torch.autocast(projected.device.type, enabled=False):
            scanned = selective_scan(values, -step[..., 0], write * (step / 4), read)
        return scanned.unflatten(1, projected.shape[1:3])
