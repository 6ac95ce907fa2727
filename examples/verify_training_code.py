"""A test for your own suite: does this training code restore its model exactly?

Run it with pytest, or as a script, which also shows what a fault looks like.
"""

import json

import torch

import stable_world as sw


class Agent(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.cell = torch.nn.GRUCell(3, config["width"])
        self.head = torch.nn.Linear(config["width"], 2)
        self.register_buffer("running_mean", torch.zeros(3))

    def forward(self, observation, state=None):
        state = self.cell(observation - self.running_mean, state)
        return {"action": torch.distributions.Normal(self.head(state), 0.1), "state": state}


class ForgetfulAgent(Agent):
    def __init__(self, config):
        super().__init__(config)
        del self.running_mean
        self.running_mean = torch.zeros(3)  # A plain attribute is not in the state dict.


def train(agent):
    observations = 1 + torch.randn(16, 3)
    agent.running_mean.lerp_(observations.mean(0), 0.1)
    agent.zero_grad()
    agent(observations)["action"].mean.square().mean().backward()
    torch.optim.SGD(agent.parameters(), 0.1).step()


def load(agent, folder):
    agent.load_state_dict(torch.load(folder / "agent.pt", weights_only=True))


ARGUMENTS = {
    "config": {"width": 8},
    "train": train,
    "act": lambda agent, step, last: agent(step, last and last["state"]),
    "steps": torch.linspace(-1, 1, 15).reshape(5, 1, 3),
    "save": lambda agent, folder: torch.save(agent.state_dict(), folder / "agent.pt"),
    "load": load,
    "save_config": lambda config, folder: (folder / "config.json").write_text(json.dumps(config)),
    "load_config": lambda folder: json.loads((folder / "config.json").read_text()),
}


def test_checkpoints_restore_the_agent():
    assert sw.verify_checkpoint(build=Agent, **ARGUMENTS)


if __name__ == "__main__":
    for build in (Agent, ForgetfulAgent):
        print(sw.verify_checkpoint(build=build, raises=False, **ARGUMENTS), end="\n\n")
