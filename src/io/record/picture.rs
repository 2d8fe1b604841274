//! Draws a plane of values as a PNG, with a title, rulers and a colour bar.

use std::ops::Range;

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

/// The length of the plane's longer side, in pixels.
pub const MAX_PIXELS: usize = 768;

/// The least length of the plane's shorter side, in pixels, so that the colour bar has room.
const MIN_PIXELS: usize = 192;

/// A diverging colour map is used if the values cross zero, and the smaller extreme exceeds this
/// fraction of the larger in magnitude. The threshold keeps a scheme's small undershoots from
/// taking half of the colours.
const DIVERGING_FRACTION: f64 = 0.05;

const FONT: RasterHeight = RasterHeight::Size20;
const LETTER: usize = get_raster_width(FontWeight::Regular, FONT);
const LINE: usize = FONT.val();
const GAP: usize = 14;
const TICK: usize = 5;
const BAR: usize = 20;

type Colour = [u8; 3];

const PAPER: Colour = [255; 3];
const INK: Colour = [40; 3];
const MISSING: Colour = [160; 3];

/// A plane of values, row by row from the bottom.
pub struct Cells {
    /// The numbers of columns and of rows.
    pub size: [usize; 2],
    pub values: Vec<f64>,
    /// The minimum of the finite values before downsampling, as `most` is their maximum. Both are
    /// NaN if no value is finite.
    pub least: f64,
    pub most: f64,
}

/// One axis of the plot: its name and its range of grid indices.
pub struct Ruler {
    pub name: char,
    pub points: Range<i64>,
}

/// The colour scale, which maps values from `low` to `high` to colours.
struct Scale {
    low: f64,
    high: f64,
    is_diverging: bool,
}

struct Canvas {
    width: usize,
    pixels: Vec<Colour>,
}

/// Renders `cells` and returns the bytes of the PNG. `rulers` holds the horizontal axis and, unless
/// the data is one-dimensional, the vertical axis.
pub fn draw(cells: &Cells, rulers: &[Ruler], title: &str) -> Vec<u8> {
    let points = [0, 1].map(|n| rulers.get(n).map_or(1, Ruler::len));
    let [width, height] =
        points.map(|n| (n * MAX_PIXELS / points[0].max(points[1])).max(MIN_PIXELS));
    let scale = Scale::of(cells);
    let marks = scale.marks();
    let range = match cells.least.is_nan() {
        true => "no finite values".to_owned(),
        false => format!("{} to {}", brief(cells.least), brief(cells.most)),
    };

    let digits = rulers
        .get(1)
        .map_or(0, |ruler| ruler.points.end.to_string().len() + 2);
    let (left, top) = (2 * GAP + digits * LETTER, 2 * GAP + LINE);
    let (bar, bottom) = (left + width + 2 * GAP, top + height);
    let labels = marks
        .iter()
        .map(|(_, label)| label.len())
        .max()
        .unwrap_or(0);
    let heading = (title.chars().count() + 3 + range.len()) * LETTER;
    let full = (bar + BAR + 2 * TICK + labels * LETTER).max(left + heading) + GAP;
    let mut canvas = Canvas {
        width: full,
        pixels: vec![PAPER; full * (bottom + TICK + 2 * LINE + GAP)],
    };

    canvas.text(left, GAP, title);
    canvas.text(
        left + width.max(heading) - range.len() * LETTER,
        GAP,
        &range,
    );
    let [columns, rows] = cells.size;
    canvas.panel(left..left + width, top..bottom, |x, y| {
        scale.colour(cells.values[y * rows / height * columns + x * columns / width])
    });
    canvas.panel(bar..bar + BAR, top..bottom, |_, y| {
        scale.shade(y as f64 / (height - 1) as f64)
    });
    for (value, label) in &marks {
        let y = bottom - 1 - (scale.fraction(*value) * (height - 1) as f64).round() as usize;
        canvas.fill(bar + BAR..bar + BAR + TICK, y..y + 1);
        canvas.text(bar + BAR + 2 * TICK, y - LINE / 2, label);
    }
    for (offset, label) in rulers[0].marks(width) {
        canvas.fill(left + offset..left + offset + 1, bottom..bottom + TICK);
        canvas.text(
            (left + offset).saturating_sub(label.len() * LETTER / 2),
            bottom + TICK + 2,
            &label,
        );
    }
    canvas.text(
        left + width / 2,
        bottom + TICK + LINE + 4,
        &rulers[0].name.to_string(),
    );
    if let Some(ruler) = rulers.get(1) {
        for (offset, label) in ruler.marks(height) {
            let y = bottom - 1 - offset;
            canvas.fill(left - TICK..left, y..y + 1);
            canvas.text(
                left.saturating_sub(2 * TICK + label.len() * LETTER),
                y - LINE / 2,
                &label,
            );
        }
        canvas.text(GAP, top + (height - LINE) / 2, &ruler.name.to_string());
    }
    canvas
        .encode(&format!("{title}: {range}"))
        .expect("a picture of these sizes can be encoded")
}

/// Chooses tick values in `low..=high`, and returns them with their spacing. The spacing is 1, 2 or
/// 5 times a power of ten, is at least `finest`, and gives at most `most` intervals.
fn round_values(low: f64, high: f64, most: usize, finest: f64) -> (Vec<f64>, f64) {
    let rough = (high / most as f64 - low / most as f64).max(finest);
    let power = 10f64.powf(rough.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    let step = steps.find(|&step| step >= rough).unwrap_or(10.0 * power);
    let values = (0..=most).map(|n| ((low / step).ceil() + n as f64) * step);
    (
        values
            .filter(|value| (low..=high).contains(value))
            .collect(),
        step,
    )
}

/// Formats a number to five significant digits.
fn brief(value: f64) -> String {
    rounded(value, 4)
}

/// Formats a number to `digits + 1` significant digits, without trailing zeros.
fn rounded(value: f64, digits: usize) -> String {
    let value: f64 = format!("{value:.digits$e}").parse().unwrap_or(value);
    match value == 0.0 || (1e-3..1e6).contains(&value.abs()) {
        true => (value + 0.0).to_string(),
        false => format!("{value:e}"),
    }
}

impl Ruler {
    fn len(&self) -> usize {
        (self.points.end - self.points.start) as usize
    }

    /// The ticks of an axis that is `pixels` long: the pixel offset of each labelled grid point's
    /// centre, and its label.
    fn marks(&self, pixels: usize) -> Vec<(usize, String)> {
        let (first, last) = (self.points.start as f64, (self.points.end - 1) as f64);
        let mark = |point: f64| {
            let offset = (point - first + 0.5) / self.len() as f64 * pixels as f64;
            (offset as usize, (point as i64).to_string())
        };
        let (points, _) = round_values(first, last, pixels / (8 * LETTER), 1.0);
        points.into_iter().map(mark).collect()
    }
}

impl Scale {
    fn of(&Cells { least, most, .. }: &Cells) -> Self {
        let reach = most.max(-least);
        let is_diverging = most.min(-least) > DIVERGING_FRACTION * reach;
        let (low, high) = if is_diverging {
            (-reach, reach)
        } else {
            (least, most)
        };
        Self {
            low,
            high,
            is_diverging,
        }
    }

    /// The position of `value` on the colour bar, from 0 at the bottom to 1 at the top. The
    /// operands are halved so that differences of the largest floats do not overflow.
    fn fraction(&self, value: f64) -> f64 {
        let fraction = (value / 2.0 - self.low / 2.0) / (self.high / 2.0 - self.low / 2.0);
        if fraction.is_finite() {
            fraction.clamp(0.0, 1.0)
        } else {
            0.5
        }
    }

    fn shade(&self, fraction: f64) -> Colour {
        match self.is_diverging {
            true => colorous::RED_BLUE
                .eval_continuous(1.0 - fraction)
                .as_array(),
            false => colorous::VIRIDIS.eval_continuous(fraction).as_array(),
        }
    }

    fn colour(&self, value: f64) -> Colour {
        if value.is_nan() {
            MISSING
        } else {
            self.shade(self.fraction(value))
        }
    }

    fn marks(&self) -> Vec<(f64, String)> {
        if self.low == self.high {
            return vec![(self.low, brief(self.low))];
        }
        let (values, step) = round_values(self.low, self.high, 7, f64::MIN_POSITIVE);
        let mark = |value: f64| {
            (
                value,
                rounded(
                    value,
                    ((value / step).abs().log10() + 1.0).clamp(0.0, 16.0) as usize,
                ),
            )
        };
        values.into_iter().map(mark).collect()
    }
}

impl Canvas {
    fn fill(&mut self, across: Range<usize>, down: Range<usize>) {
        for y in down {
            self.pixels[y * self.width..][across.clone()].fill(INK);
        }
    }

    /// Draws a framed rectangle. `colour` gives each pixel's colour from its x and y, measured from
    /// the lower left.
    fn panel(
        &mut self,
        across: Range<usize>,
        down: Range<usize>,
        colour: impl Fn(usize, usize) -> Colour,
    ) {
        self.fill(
            across.start - 1..across.end + 1,
            down.start - 1..down.end + 1,
        );
        for (y, x) in itertools::iproduct!(down.clone(), across.clone()) {
            self.pixels[y * self.width + x] = colour(x - across.start, down.end - 1 - y);
        }
    }

    fn text(&mut self, left: usize, top: usize, text: &str) {
        for (n, letter) in text.chars().enumerate() {
            let raster = get_raster(letter, FontWeight::Regular, FONT);
            let rows = raster.iter().flat_map(|raster| raster.rows());
            for (line, row) in self.pixels.chunks_mut(self.width).skip(top).zip(rows) {
                for (pixel, &cover) in line.iter_mut().skip(left + n * LETTER).zip(row) {
                    let blend = |n: usize| {
                        (u16::from(pixel[n]) * u16::from(255 - cover)
                            + u16::from(INK[n]) * u16::from(cover))
                            / 255
                    };
                    *pixel = [0, 1, 2].map(|n| blend(n) as u8);
                }
            }
        }
    }

    fn encode(&self, title: &str) -> Result<Vec<u8>, png::EncodingError> {
        let (mut bytes, height) = (Vec::new(), self.pixels.len() / self.width);
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.add_itxt_chunk("Title".to_owned(), title.to_owned())?;
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.pixels.as_flattened())?;
        writer.finish().map(|()| bytes)
    }
}
