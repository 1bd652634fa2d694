# Any Gymnasium environment with Discrete or Box actions, with a Minari dataset as demos.path.
# Modality: text, or image where the observation is one.
_target_: lmact.tasks.gym.Gym
name: gym  # results go under the environment's id
id: null  # such as CartPole-v1 or module:Name-v0; null takes the dataset's
kwargs: {}  # for gymnasium.make
max_episode_steps: null  # null takes the dataset's limit, the environment's, or else 1000
action_names: null  # such as [left,right]; null numbers Discrete actions
decimals: 3  # of the numbers in observations and demonstrated actions
render: false  # true shows the environment's own text rendering, such as Taxi's map
