//! SGD with momentum, and the dynamic loss scaling that fp16 needs. Neither waits for the device.

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use crate::bridge::{self, Recipe};

const RECIPE: Recipe = Recipe { rate: 0.01, momentum: 0.9, weight_decay: 5e-4 };

pub struct Optimizer {
    velocities: Vec<Tensor>,
    scaler: Option<LossScaler>,
}

impl Optimizer {
    pub fn new(weights: &[Tensor], scaler: Option<LossScaler>) -> Result<Self> {
        // The fused kernel needs each velocity in its weight's layout, which `zeros_like` keeps.
        let velocities = weights.iter().map(Tensor::f_zeros_like).collect::<Result<_, _>>()?;
        Ok(Self { velocities, scaler })
    }

    pub fn backward(&self, loss: &Tensor) -> Result<()> {
        match &self.scaler {
            Some(scaler) => loss.f_mul(&scaler.scale)?.f_backward()?,
            None => loss.f_backward()?,
        }
        Ok(())
    }

    /// Applies the gradients, unless scaling made one overflow.
    pub fn update(&mut self, weights: &[Tensor]) -> Result<()> {
        let overflowed = self.scaler.as_mut().map(|scaler| scaler.unscale(weights)).transpose()?;
        bridge::sgd(weights, &self.velocities, &RECIPE, overflowed.as_ref())
    }
}

/// Halves the scale after an overflow, and doubles it after a run of clean updates (Micikevicius
/// et al. 2018). The scale changes in place, so a captured graph sees the new value.
pub struct LossScaler {
    scale: Tensor,
    clean_updates: Tensor,
    growth_interval: i64,
}

impl LossScaler {
    /// A loss scaler with the constants of `torch.amp.GradScaler`.
    pub fn new(device: Device) -> Result<Self> {
        Ok(Self {
            scale: Tensor::f_full([], 65536.0, (Kind::Float, device))?,
            clean_updates: Tensor::f_zeros([], (Kind::Int, device))?,
            growth_interval: 2000,
        })
    }

    /// Restores the gradients' true size and adapts the scale. Returns 1 on overflow, else 0.
    fn unscale(&mut self, weights: &[Tensor]) -> Result<Tensor> {
        let mut overflowed = self.scale.f_zeros_like()?;
        bridge::unscale(weights, &mut overflowed, &self.scale.f_reciprocal()?)?;
        let _ = self.scale.f_internal_amp_update_scale_(
            &self.clean_updates,
            &overflowed,
            2.0,
            0.5,
            self.growth_interval,
        )?;
        Ok(overflowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_scaler(device: Device) {
        let weights = [Tensor::ones([1], (Kind::Float, device)).set_requires_grad(true)];
        let scaler = LossScaler { growth_interval: 2, ..LossScaler::new(device).unwrap() };
        let mut optimizer = Optimizer::new(&weights, Some(scaler)).unwrap();
        // The gradient passes through fp16, whose largest value is just under 65,536.
        let mut step = |slope: f64| {
            let loss = weights[0].to_kind(Kind::Half).to_kind(Kind::Float).sum(Kind::Float) * slope;
            optimizer.backward(&loss).unwrap();
            optimizer.update(&weights).unwrap();
            bridge::clear_gradients(&weights, false).unwrap();
            (weights[0].double_value(&[0]), optimizer.scaler.as_ref().unwrap().scale.double_value(&[]))
        };
        assert_eq!(step(1.0), (1.0, 32768.0), "an overflow skips the update and halves the scale");

        let velocity = 0.5 + 5e-4;
        let (first, scale) = step(0.5);
        assert!((first - (1.0 - 0.01 * velocity)).abs() < 1e-6, "{first}");
        assert_eq!(scale, 32768.0);

        let (second, scale) = step(0.5);
        assert!((second - (first - 0.01 * (0.9 * velocity + 0.5 + 5e-4 * first))).abs() < 1e-6, "{second}");
        assert_eq!(scale, 65536.0, "a run of clean updates doubles the scale");
    }

    #[test]
    fn the_scaler_skips_an_overflow_and_grows_again() {
        check_scaler(Device::Cpu);
    }

    #[test]
    fn cuda_scaler_skips_an_overflow_and_grows_again() {
        crate::rerun::with_card(|| check_scaler(crate::device::resolve(&"cuda".into()).unwrap().0));
    }
}
