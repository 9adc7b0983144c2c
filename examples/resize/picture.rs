//! The work itself, which knows nothing of jobs.

use std::io::Cursor;

use png::{ColorType, Decoder, Encoder, Transformations};

/// A small file can claim to be a huge picture.
const MAX_SIDE: u32 = 8192;

pub struct Picture {
    pub width: usize,
    pub height: usize,
    colour: ColorType,
    samples: Vec<u8>,
}

impl Picture {
    pub fn decode(png: &[u8]) -> anyhow::Result<Self> {
        let mut decoder = Decoder::new(Cursor::new(png));
        decoder.set_transformations(Transformations::normalize_to_color8());
        let mut reader = decoder.read_info()?;
        let (width, height) = reader.info().size();
        anyhow::ensure!(
            width.max(height) <= MAX_SIDE,
            "{width} by {height} pixels is over {MAX_SIDE} a side"
        );
        let mut samples = vec![0; reader.output_buffer_size().unwrap_or_default()];
        let frame = reader.next_frame(&mut samples)?;
        Ok(Self {
            width: frame.width as usize,
            height: frame.height as usize,
            colour: frame.color_type,
            samples,
        })
    }

    /// Fits it into a square. Each new pixel is the mean of those that it covers.
    pub fn shrink(&self, side: usize) -> Self {
        let longest = self.width.max(self.height).max(side);
        let [width, height] = [self.width, self.height].map(|length| (length * side / longest).max(1));
        let channels = self.colour.samples();
        let mut samples = Vec::with_capacity(width * height * channels);
        for y in 0..height {
            let rows = y * self.height / height..(y + 1) * self.height / height;
            for x in 0..width {
                let columns = x * self.width / width..(x + 1) * self.width / width;
                let covered =
                    rows.clone().flat_map(|row| columns.clone().map(move |column| row * self.width + column));
                samples.extend((0..channels).map(|channel| {
                    let values =
                        covered.clone().map(|pixel| usize::from(self.samples[pixel * channels + channel]));
                    (values.sum::<usize>() / (rows.len() * columns.len())) as u8
                }));
            }
        }
        Self { width, height, colour: self.colour, samples }
    }

    pub fn encode(&self) -> anyhow::Result<Vec<u8>> {
        let mut png = Vec::new();
        let mut encoder = Encoder::new(&mut png, self.width as u32, self.height as u32);
        encoder.set_color(self.colour);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.samples)?;
        writer.finish()?;
        Ok(png)
    }
}
