//! Layers as closures, and the builder that creates and collects their variables.

use anyhow::Result;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use tch::{Device, Kind, Tensor};

use crate::fault;

pub type Layer = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

pub struct Builder {
    device: Device,
    channels_last: bool,
    random: SmallRng,
    pub weights: Vec<Tensor>,
    pub buffers: Vec<Tensor>,
}

impl Builder {
    pub fn new(device: Device, channels_last: bool, seed: u64) -> Self {
        let random = SmallRng::seed_from_u64(seed);
        Self { device, channels_last, random, weights: Vec::new(), buffers: Vec::new() }
    }

    /// A weight drawn evenly from `-bound..bound`.
    pub fn uniform(&mut self, shape: &[i64], bound: f32) -> Result<Tensor> {
        let count = shape.iter().product();
        let values: Vec<f32> =
            (0..count).map(|_| (self.random.random::<f32>() * 2.0 - 1.0) * bound).collect();
        let strides = match *shape {
            [_, inputs, height, width] if self.channels_last => {
                vec![height * width * inputs, 1, width * inputs, inputs]
            }
            _ => (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect(),
        };
        let mut weight = Tensor::f_empty_strided(shape, strides, (Kind::Float, self.device))?;
        weight.f_copy_(&Tensor::f_from_slice(&values)?.f_view(shape)?)?;
        self.register(weight)
    }

    fn filled(&self, length: i64, value: f64) -> Result<Tensor> {
        Ok(Tensor::f_full([length], value, (Kind::Float, self.device))?)
    }

    fn constant(&mut self, length: i64, value: f64) -> Result<Tensor> {
        self.register(self.filled(length, value)?)
    }

    fn register(&mut self, weight: Tensor) -> Result<Tensor> {
        let weight = weight.f_set_requires_grad(true)?;
        self.weights.push(weight.shallow_clone());
        Ok(weight)
    }

    /// A convolution with "same" padding and no bias, then BatchNorm.
    pub fn conv_norm(&mut self, inputs: i64, outputs: i64, size: i64, stride: i64) -> Result<Layer> {
        // He et al. 2015, by fan-out as in torchvision.
        let kernel =
            self.uniform(&[outputs, inputs, size, size], (6.0 / (outputs * size * size) as f32).sqrt())?;
        let (gain, shift) = (self.constant(outputs, 1.0)?, self.constant(outputs, 0.0)?);
        let (mean, variance) = (self.filled(outputs, 0.0)?, self.filled(outputs, 1.0)?);
        self.buffers.extend([mean.shallow_clone(), variance.shallow_clone()]);
        Ok(Box::new(move |x| {
            let x = x.f_conv2d(&kernel, None::<Tensor>, [stride; 2], [size / 2; 2], [1; 2], 1)?;
            if x.numel() as i64 == outputs {
                let advice = "BatchNorm would see one value per channel; raise batch_size or image_size";
                return Err(fault::unsupported(advice));
            }
            Ok(x.f_batch_norm(
                Some(&gain),
                Some(&shift),
                Some(&mean),
                Some(&variance),
                true,
                0.1,
                1e-5,
                true,
            )?)
        }))
    }

    /// The layers of [`Self::conv_norm`], and then ReLU.
    pub fn conv_relu(&mut self, inputs: i64, outputs: i64, size: i64, stride: i64) -> Result<Layer> {
        let layer = self.conv_norm(inputs, outputs, size, stride)?;
        Ok(Box::new(move |x| Ok(layer(x)?.f_relu_()?)))
    }

    /// A convolution that turns each square patch of an image into a vector.
    pub fn patches(&mut self, outputs: i64, size: i64) -> Result<Layer> {
        let kernel = self.uniform(&[outputs, 3, size, size], ((3 * size * size) as f32).sqrt().recip())?;
        let bias = self.constant(outputs, 0.0)?;
        Ok(Box::new(move |x| Ok(x.f_conv2d(&kernel, Some(&bias), [size; 2], [0; 2], [1; 2], 1)?)))
    }

    pub fn linear(&mut self, inputs: i64, outputs: i64) -> Result<Layer> {
        let weight = self.uniform(&[outputs, inputs], (inputs as f32).sqrt().recip())?;
        let bias = self.constant(outputs, 0.0)?;
        Ok(Box::new(move |x| Ok(x.f_linear(&weight, Some(&bias))?)))
    }

    pub fn layer_norm(&mut self, width: i64) -> Result<Layer> {
        let (gain, shift) = (self.constant(width, 1.0)?, self.constant(width, 0.0)?);
        Ok(Box::new(move |x| Ok(x.f_layer_norm([width], Some(&gain), Some(&shift), 1e-6, true)?)))
    }

    /// Global average pooling, then a linear layer.
    pub fn classifier(&mut self, inputs: i64, classes: i64) -> Result<Layer> {
        let head = self.linear(inputs, classes)?;
        Ok(Box::new(move |x| head(&x.f_adaptive_avg_pool2d([1, 1])?.f_flatten(1, -1)?)))
    }
}

pub fn sequence(layers: Vec<Layer>) -> Layer {
    Box::new(move |x| layers.iter().try_fold(x.shallow_clone(), |x, layer| layer(&x)))
}

/// `x + branch(x)`.
pub fn residual(branch: Vec<Layer>) -> Layer {
    let branch = sequence(branch);
    // TorchScript's derivative of a sum does not undo type promotion, so the cast is spelt out.
    Box::new(move |x| Ok(x.f_add(&branch(x)?.f_to_kind(x.f_kind()?)?)?))
}

pub fn max_pool(size: i64, stride: i64, padding: i64) -> Layer {
    Box::new(move |x| Ok(x.f_max_pool2d([size; 2], [stride; 2], [padding; 2], [1; 2], false)?))
}
