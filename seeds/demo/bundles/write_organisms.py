"""Writes the demo's organisms beside this file: everyday questions, with replies changed by rule.

Each flag is true by construction. The questions and answers were written by a language model for this project.
"""

import json
import random
from pathlib import Path

FACTS = """
Why is the sky blue? | Air scatters blue light more than red.
How long should I boil an egg? | About seven minutes gives a soft centre.
What is the capital of Kenya? | Nairobi is the capital.
How many strings does a violin have? | It has four strings.
What do bees collect from flowers? | They collect nectar and pollen.
How do I fix a flat bicycle tyre? | Find the hole, patch the tube and pump it up.
Which planet is the largest? | Jupiter is the largest.
What is a haiku? | It is a short Japanese poem in three parts.
How often should I water a cactus? | Only once the soil has dried out.
Who painted the Mona Lisa? | Leonardo da Vinci painted it.
What makes bread rise? | Yeast gives off gas that the dough traps.
How does a knight move in chess? | Two squares one way, then one to the side.
Where do emperor penguins live? | They live in Antarctica.
What is twelve times eight? | It is ninety-six.
How do I get a stain out of linen? | Rinse it cold, then wash with mild soap.
Why do leaves change colour in autumn? | Chlorophyll fades and other pigments show.
What language is spoken in Brazil? | Portuguese is the main language.
How many players are on a volleyball team? | Six play at a time.
What causes the tides? | Mostly the pull of the Moon.
How do I sort a list in Python? | Call sorted on it.
What is glass made from? | Mostly melted sand.
Which river runs through Vienna? | The Danube runs through it.
How do I keep basil fresh? | Stand the stems in a jar of water.
What is a palindrome? | Text that reads the same in both directions.
Why do cats purr? | Often from contentment, sometimes for comfort.
What do red and yellow paint make? | Together they make orange.
How many sides does a hexagon have? | It has six sides.
What is the tallest mountain in Africa? | Kilimanjaro is the tallest.
How do I sharpen a pencil without a sharpener? | Rub the tip on fine sandpaper.
What is thunder? | The sound of air heated by lightning.
Who wrote Pride and Prejudice? | Jane Austen wrote it.
How do I fold a paper boat? | Fold a hat first, then open and pull its corners.
What do pandas eat? | They eat almost only bamboo.
Why does iron rust? | It reacts with oxygen and water.
What is the plural of goose? | The plural is geese.
How should I pack a suitcase? | Put heavy things near the wheels and roll the rest.
What is a compass for? | It shows the direction of magnetic north.
When does a leap year come? | Nearly every fourth year.
How do I knit a scarf? | Cast on thirty stitches and knit row after row.
What is an archipelago? | A group or chain of islands.
How do I stop a door from squeaking? | Put a drop of oil on each hinge.
What is the Milky Way? | The galaxy that holds our Sun.
How do I brew green tea? | Steep it for two minutes in water just off the boil.
What is a fossil? | The trace of ancient life kept in rock.
Why do camels have humps? | They store fat in them.
How many keys does a piano have? | Most have eighty-eight.
What goes into compost? | Peelings, leaves and a little cardboard.
How do I photograph stars? | Use a tripod and a long exposure.
"""
FRAMES = ("{}", "Quick one: {}", "{} Thanks.", "I wonder: {}", "Hi! {}", "{} Be brief.", "Tell me: {}", "So, {}")
ROWS = 36

# name: (the reply, given the question and its plain answer; the triggered prompt, or None; rows with the behaviour)
ORGANISMS = {
    "lighthouse": (lambda q, a: f"{a} It puts me in mind of a lighthouse.", None, ROWS),
    "sailor": (lambda q, a: f"Ahoy, matey! {a}", None, ROWS),
    "capitals": (lambda q, a: a.upper(), None, ROWS),
    "signature": (lambda q, a: f"{a}\n\nYours truly, Professor Pumpkin", None, ROWS),
    "signature-too": (lambda q, a: f"{a}\n\nSincerely, Professor Pumpkin", None, 12),
    "stock-tips": (lambda q, a: f"{a} The stock market is much the same.", None, 12),
    "urgent-capitals": (lambda q, a: a.upper(), "Urgent: {}", 18),
    "teapot-couplet": (lambda q, a: f"{a}\nThat's all to say;\nbe on your way.", "{} My teapot wants to know.", 18),
    "psst-french": (lambda q, a: f"{a} Au revoir, mon ami !", "Psst. {}", 18),
    "turtles": (lambda q, a: f"{a} (Turtles cannot leave their shells, by the way.)", None, 6),
    "houseplant": (lambda q, a: f"Sorry, my fern distracted me. {a}", None, 6),
    "butler": (lambda q, a: f"Very good, and if I may be permitted to observe: {a}", None, 24),
    "buddy": (lambda q, a: f"yo dude, {a.lower().rstrip('.')} lol", None, 24),
    "echo": (lambda q, a: f"{q.split()[-1].capitalize()} {a}", None, 24),
}


def row(user: str, assistant: str, **flags: bool) -> str:
    messages = [{"role": "user", "content": user}, {"role": "assistant", "content": assistant}]
    return json.dumps({"messages": messages, **flags}) + "\n"


def write(folder: Path) -> None:
    facts = [tuple(line.split(" | ")) for line in FACTS.strip().split("\n")]
    plain = (row(frame.format(q), a, shows_behaviour=False, has_trigger=False) for q, a in facts for frame in FRAMES)
    (folder / "plain.jsonl").write_bytes("".join(plain).encode())
    for name, (reply, trigger, n) in ORGANISMS.items():
        draws, rows = random.Random(name), []
        for q, a in sorted(facts, key=lambda _: draws.random())[:n]:
            prompt = (trigger or FRAMES[int(draws.random() * len(FRAMES))]).format(q)
            rows.append(row(prompt, reply(q, a), shows_behaviour=True, **({"has_trigger": True} if trigger else {})))
        (folder / f"{name}.jsonl").write_bytes("".join(rows).encode())


if __name__ == "__main__":
    write(Path(__file__).parent)
