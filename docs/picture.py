"""Trains an agent with memory and one without, and films both for the README.

python docs/picture.py
"""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageSequence

import episodic_rl as erl

ENV, STEPS, SEED = "episodic_rl/HiddenVelocityCartPole-v0", 50_000, 0
AGENTS = {"With memory": {}, 'With core="none"': {"core": "none"}}
WIDTH, HEIGHT, CROP, FRAME_MS = 400, 170, (0, 90, 600, 345), 40
PICTURE = Path(__file__).parent / "pictures" / "pole.gif"


def film(title: str, settings: dict) -> list[Image.Image]:
    """Returns the frames of one greedy episode, each with the agent's mean return."""
    agent = erl.RecurrentDQN(ENV, seed=SEED, **settings).train(STEPS)
    title, font = f"{title}: mean return {agent.evaluate().mean:.0f}", ImageFont.load_default(16)
    with Image.open(erl.record_video(agent, PICTURE, seed=SEED)) as video:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(video)]
    frames = [frame.crop(CROP).resize((WIDTH, HEIGHT)) for frame in frames]
    for frame in frames:
        ImageDraw.Draw(frame).text((WIDTH / 2, 8), title, "black", font, "ma")
    return frames


def main() -> None:
    films = [film(*each) for each in AGENTS.items()]
    pages = []
    for step in range(0, max(map(len, films)), 2):
        pages.append(page := Image.new("RGB", (WIDTH * len(films), HEIGHT)))
        for place, frames in enumerate(films):
            page.paste(frames[min(step, len(frames) - 1)], (WIDTH * place, 0))
    pages[0].save(PICTURE, save_all=True, append_images=pages[1:], duration=FRAME_MS, loop=0)


if __name__ == "__main__":
    main()
