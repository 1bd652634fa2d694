"""Records demonstrations for task=gym with Minari's collector, and prints their folder."""

import gymnasium
import minari

env = minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=100))
for seed in range(16):
    observation, _ = env.reset(seed=seed)
    over = False
    while not over:
        _, _, angle, spin = observation
        observation, _, terminated, truncated, _ = env.step(int(angle + 0.5 * spin > 0))
        over = terminated or truncated
dataset = env.create_dataset("cartpole/balanced-v0", algorithm_name="lean with the pole")
env.close()
print(dataset.storage.data_path)
