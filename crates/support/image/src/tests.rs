//! The comparisons with Pillow, timm and transformers are in `tests/photos`.

use image_webp::{ColorType, WebPEncoder};
use infermux_model::{Code, ImageLayout};
use infermux_tensor::DataType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const JPEG: &[u8] = include_bytes!("../samples/turned.jpg");
const PNG: &[u8] = include_bytes!("../samples/turned.png");
const WEBP: &[u8] = include_bytes!("../samples/turned.webp");

fn converter(geometry: Geometry) -> Converter {
    let recipe =
        Recipe { geometry, filter: ImageFilter::Bicubic, levels: Levels::RAW, order: ChannelOrder::Rgb };
    Converter::new(recipe, Layout::of(Some(&[-1, -1, 3]), None, 3).unwrap(), DataType::U8).unwrap()
}

fn size() -> impl Strategy<Value = Size> {
    (1..40usize, 1..40usize).prop_map(|(width, height)| Size { width, height })
}

#[test]
fn a_shape_shows_where_its_channels_are_or_needs_to_be_told() {
    let shape =
        |dims: &[i64], assumed| Some(Layout::of(Some(dims), assumed, 3)?.shape(Size { width: 9, height: 8 }));
    assert_eq!(shape(&[-1, 3, -1, -1], None).unwrap(), [1, 3, 8, 9]);
    assert_eq!(shape(&[1, 8, 9, 1], Some(ImageLayout::Nchw)).unwrap(), [1, 8, 9, 1]);
    assert_eq!(shape(&[-1, -1, 8, 9], None).unwrap(), [1, 3, 8, 9]);
    assert_eq!(shape(&[-1; 4], Some(ImageLayout::Nhwc)).unwrap(), [1, 8, 9, 3]);
    assert_eq!(shape(&[-1, 8, 9], None).unwrap(), [1, 8, 9]);
    assert_eq!(
        [shape(&[-1; 4], None), shape(&[-1, 4, 8, 9], None), shape(&[-1, 10], None)],
        [None, None, None]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_crop_of_a_plain_photo_has_its_size_and_colour(photo in size(), target in size(), crop in size(), kind in 0..4usize) {
        let mut file = Vec::new();
        let (pixels, width, height) = ([9, 99, 199].repeat(photo.area()), photo.width as u32, photo.height as u32);
        WebPEncoder::new(&mut file).encode(&pixels, width, height, ColorType::Rgb8).unwrap();
        let shorter = Resize::ShorterSide { side: target.width, longest: Some(target.height) };
        let resize = [Resize::exactly(target), Resize::Cover(target), Resize::Within(target), shorter][kind];
        let tensor = converter(Geometry { fill: [9, 99, 199], ..Geometry::new(resize, Some(crop)) }).convert(&file).unwrap();
        prop_assert_eq!(tensor.shape(), [crop.height, crop.width, 3]);
        prop_assert_eq!(tensor.data().to_vec(), [9, 99, 199].repeat(crop.area()));
    }

    #[test]
    fn a_truncated_file_is_refused(file in prop::sample::select(&[JPEG, PNG, WEBP][..]), at: prop::sample::Index) {
        let converter = converter(Geometry::new(Resize::NONE, None));
        prop_assert_eq!(converter.convert(file).unwrap().shape().to_vec(), [24, 16, 3]);
        prop_assert_eq!(converter.picture(file).unwrap().rgb, converter.convert(file).unwrap().data().to_vec());
        let error = converter.convert(&file[..at.index(file.len())]).unwrap_err();
        prop_assert_eq!(error.code(), Code::InvalidArgument);
    }

    #[test]
    fn damage_is_the_senders_error(file in prop::sample::select(&[JPEG, PNG, WEBP][..]), at: prop::sample::Index, byte: u8) {
        let mut file = file.to_vec();
        *at.get_mut(&mut file) = byte;
        if let Err(error) = converter(Geometry::new(Resize::exactly(Size::square(4)), None)).convert(&file) {
            prop_assert_eq!(error.code(), Code::InvalidArgument);
        }
    }
}
