"""Trains GUESS under a Lightning Trainer of your own.

python -m examples.own_trainer
"""

import pytorch_lightning as pl  # With solo-learn's main branch: import lightning.pytorch as pl

import guess_solo

if __name__ == "__main__":
    method, data = guess_solo.prepare("demo", ["method_kwargs.ae_pretrain_epochs=1"])
    trainer = pl.Trainer(max_epochs=2, devices=1, logger=pl.loggers.CSVLogger("trained_models"))
    trainer.fit(method, data)
    print(f"Loss: {trainer.callback_metrics['train_ssl_loss']:.2f}")
