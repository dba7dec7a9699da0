"""Clone the best episodes of the default job, and try the clone on mazes that it has never seen.

python -m launch.train --out runs/demo
python examples/clone_best.py runs/demo
"""

import argparse

import torch
from torch import nn

from recorder import open_run

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("run")
parser.add_argument("--episodes", type=int, default=200, help="how many of the best to learn from")
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--mazes", type=int, default=200, help="how many new ones to try")
flags = parser.parse_args()

best = open_run(flags.run).select(sort="score", reverse=True, limit=flags.episodes)
torch.manual_seed(0)
torch.set_num_threads(1)
KINDS = 11  # each cell of the agent's view has three codes: object, colour and state
network = nn.Sequential(
    nn.Linear(7 * 7 * 3 * KINDS, 128), nn.ReLU(), nn.Linear(128, int(best.action_space.n))
)


def logits_of(observations):
    codes = torch.as_tensor(observations).long()
    return network(nn.functional.one_hot(codes, KINDS).flatten(-4).float())


@torch.no_grad()
def share_solved():
    """Play new mazes in the env of the run. Its own had random 63-bit seeds, so these are new."""
    env, _ = best[0].restore()
    solved = 0
    for seed in range(flags.mazes):
        (observation, _), terminated, truncated = env.reset(seed=seed), False, False
        while not (terminated or truncated):
            action = torch.distributions.Categorical(logits=logits_of(observation)).sample()
            observation, reward, terminated, truncated, _ = env.step(action.item())
        solved += reward > 0
    env.close()
    return solved / flags.mazes


print(f"Before learning, it solves {share_solved():.0%} of {flags.mazes} new mazes.")
optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
for epoch in range(flags.epochs):
    for batch in best.batches(["observations", "actions"], 128, seed=epoch):
        actions = torch.as_tensor(batch["actions"]).long()
        loss = nn.functional.cross_entropy(logits_of(batch["observations"]), actions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
rows = sum(summary.length for summary in best.summaries)
print(f"After cloning {len(best)} episodes ({rows:,} steps), it solves {share_solved():.0%}.")
