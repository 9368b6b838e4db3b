# One site for each of the demo's 186 hospitals, five folds. One recipe for every method, chosen on the
# validation splits of the first fold.
dataset:
  name: eicu
  site: hospital
  groups: [sex]
  folds: 5
  # Age and APACHE's physiology.
  features: [age, intubated, vent, dialysis, eyes, motor, verbal, meds, urine, wbc, temperature, respiratoryrate,
    sodium, heartrate, meanbp, ph, hematocrit, creatinine, albumin, pao2, pco2, bun, glucose, bilirubin, fio2]
model: {name: linear}
# One batch holds all the records, so that pooled takes as many steps as a hospital of ten patients.
training: {rounds: 8, local_epochs: 3, batch_size: 4096, lr: 0.4, momentum: 0.9}
