"""A saved policy in a real Gymnasium environment: python in_gymnasium.py FOLDER ENV [EPISODES]"""

import sys

import gymnasium
import numpy as np

import jaxctl
from jaxctl.adapters.gymnasium import Agent

folder, name, episodes = [*sys.argv[1:], "5000"][:3]
agent, env = Agent(*jaxctl.load_policy(folder)), gymnasium.make(name)
returns = np.zeros(int(episodes))
for episode in range(len(returns)):
    agent.reset()
    (observation, _), over = env.reset(seed=episode), False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(agent(observation))
        returns[episode] += reward
        over = terminated or truncated
print(
    "mean return {value:.2f} (95%: {low:.2f} to {high:.2f})".format(
        **jaxctl.statistics.mean(returns)
    )
)
