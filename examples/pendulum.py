"""Swing up Gymnasium's Pendulum by planning in code space.

The model learns from random play and never sees a reward. It is only asked to stay close to the
code of the upright, resting pendulum.
"""

import gymnasium
import numpy as np

import jepalab

REPEAT = 2  # an action is held for this many steps, so that a short plan sees further
MOVES = 200 // REPEAT  # in an episode
HORIZON = 16


def play(policy, episodes, seed):
    """Run episodes side by side: observations [moves + 1, episodes, 3], actions and returns."""
    env = gymnasium.make_vec("Pendulum-v1", episodes, vectorization_mode="sync")
    observations, actions, returns = [env.reset(seed=seed)[0]], [], np.zeros(episodes)
    for _ in range(MOVES):
        actions.append(policy(observations[-1]))
        for _ in range(REPEAT):
            observation, reward, *_ = env.step(2 * actions[-1])
            returns += reward
        observations.append(observation)
    env.close()
    return np.array(observations), np.array(actions), returns


def main(episodes=8):
    rng = np.random.default_rng(0)
    model = jepalab.WorldModel(
        jepalab.Encoder(dim=5, k=4, input_scale=0.5), depth=10, action_scale=1
    )

    def encode(observations):  # cosine, sine, and the speed scaled to -1..1
        return model.encode(np.divide(observations, [1, 1, 8]))

    def at_random(observations):
        return rng.uniform(-1, 1, (len(observations), 1))

    observations, actions, _ = play(at_random, 400, seed=0)
    codes = encode(observations)
    model.fit(codes[:-1], codes[1:], model.encode_action(actions), epochs=40)

    goal, plans = encode([1, 0, 0]), np.zeros((episodes, HORIZON, 1))

    def by_planning(observations):
        search = {"horizon": HORIZON, "samples": 64, "iterations": 3, "cost": "path"}
        seed = int(rng.integers(2**31))
        found = model.plan(encode(observations), goal, -1, 1, start=plans, seed=seed, **search)
        plans[:, :-1] = found.actions[:, 1:]  # the rest of this plan starts the next search
        return found.actions[:, 0]

    policies = {"planning": by_planning, "random actions": at_random}
    returns = {name: play(policy, episodes, seed=10**6)[2] for name, policy in policies.items()}
    print(f"Return over {episodes} episodes from the same new starts (0 is the best possible):")
    for name, values in returns.items():
        print(f"  {name:16}{values.mean():7.0f} ± {values.std():.0f}")
    return returns


if __name__ == "__main__":
    main()
