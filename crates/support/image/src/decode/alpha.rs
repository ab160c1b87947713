//! Drawings that are all in their alpha, such as black strokes on nothing. Without it they would be blank.

/// Colours that differ by less than this show next to nothing.
const LEAST_CONTRAST: u8 = 32;

/// Lays such a drawing on white, or a light one on black, and gives that level. Any other picture is left as it is.
/// Each pixel has `N` samples, of which the last is alpha.
pub(super) fn lay_on_background<const N: usize>(pixels: &mut [[u8; N]]) -> Option<u8> {
    let first = *pixels.first()?;
    let differs = |pixel: &[u8; N], at: usize| pixel[at].abs_diff(first[at]) >= LEAST_CONTRAST;
    if pixels.iter().any(|pixel| (0..N - 1).any(|at| differs(pixel, at)))
        || !pixels.iter().any(|pixel| differs(pixel, N - 1))
    {
        return None;
    }
    let is_dark = first[..N - 1].iter().map(|&level| usize::from(level)).sum::<usize>() < 128 * (N - 1);
    let background = if is_dark { u8::MAX } else { 0 };
    for pixel in pixels {
        let alpha = u32::from(pixel[N - 1]);
        for level in &mut pixel[..N - 1] {
            *level = ((u32::from(*level) * alpha + u32::from(background) * (255 - alpha) + 127) / 255) as u8;
        }
    }
    Some(background)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_picture_that_would_be_blank_gets_a_background() {
        let laid = |mut pixels: [[u8; 2]; 2]| (lay_on_background(&mut pixels), pixels.map(|pixel| pixel[0]));
        assert_eq!(laid([[0, 0], [20, 255]]), (Some(255), [255, 20]));
        assert_eq!(laid([[255, 0], [255, 128]]), (Some(0), [0, 128]));
        assert_eq!(laid([[0, 0], [200, 255]]), (None, [0, 200]));
        assert_eq!(laid([[9, 100], [9, 100]]), (None, [9, 9]));
    }
}
