"""A resident handler: it trains its model once, and then takes job after job."""

from pathlib import Path

from bayes import Classifier

import jetjobs

model = Classifier.train(Path(__file__).with_name("training.csv"))


def classify(job: jetjobs.Job) -> dict[str, object]:
    text = job.payload.get("text") if isinstance(job.payload, dict) else None
    if not isinstance(text, str):
        raise jetjobs.Permanent('the payload needs a "text"')
    team, probability = model.predict(text)
    return {"team": team, "probability": round(probability, 2)}


jetjobs.serve(classify)
