//! Reads captured requests back, from a file, or from all those under a folder or a URL.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use infermux_model::{Error, Result};
use infermux_store::objects;
use walkdir::WalkDir;

use super::Sample;
use crate::place::Place;

const MAX_LINE_BYTES: u64 = 64 << 20;
const MAX_OBJECT_BYTES: u64 = 1 << 30;

/// In the order of the files' names, which is that of their times.
pub fn read_samples(path: &Path) -> Result<impl Iterator<Item = Result<Sample>> + use<>> {
    let place = Place::of(path)?;
    Ok(files(&place)?.into_iter().flat_map(move |file| {
        let (mut reader, mut number) = (Some(open(&file, file != place)), 0);
        std::iter::from_fn(move || {
            let next = reader.take()?.and_then(|mut open| {
                let sample = next_sample(&mut *open, &mut number)?;
                reader = Some(Ok(open));
                Ok(sample)
            });
            next.map_err(|error| error.prefixed(format_args!("cannot read {file}: "))).transpose()
        })
    }))
}

fn files(place: &Place) -> Result<Vec<Place>> {
    let is_lines = |name: &str| name.to_ascii_lowercase().ends_with(".jsonl");
    let unreadable = |error: Error| error.prefixed(format_args!("cannot read {place}: "));
    match place {
        Place::Store(url) if !is_lines(url) => {
            let paths = objects::list(url).map_err(unreadable)?.into_iter().map(|(path, _)| path);
            Ok(paths.filter(|path| is_lines(path)).map(|path| place.join(&path)).collect())
        }
        Place::Folder(folder) if folder.is_dir() => {
            let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
            let entries = entries
                .collect::<Result<Vec<_>, _>>()
                .map_err(|it| unreadable(Error::invalid(it.to_string())))?;
            let files = entries
                .into_iter()
                .filter(|it| it.file_type().is_file() && is_lines(&it.file_name().to_string_lossy()));
            Ok(files.map(|file| Place::Folder(file.into_path())).collect())
        }
        _ => Ok(vec![place.clone()]),
    }
}

/// The capture may still be running, even on the server that the lines are replayed on. So a file is read only
/// as far as it went when it was opened, and one that `was_listed` may have been deleted since.
fn open(file: &Place, was_listed: bool) -> Result<Box<dyn BufRead>> {
    let opened: Option<Box<dyn BufRead>> = match file {
        Place::Folder(path) => match File::open(path) {
            Ok(file) => {
                let length = file.metadata().ok().filter(|it| it.is_file()).map_or(u64::MAX, |it| it.len());
                Some(Box::new(BufReader::new(file.take(length))))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(Error::invalid(error.to_string())),
        },
        Place::Store(url) => objects::read(url, MAX_OBJECT_BYTES)?
            .map(|(bytes, _)| Box::new(Cursor::new(bytes)) as Box<dyn BufRead>),
    };
    match opened {
        Some(reader) => Ok(reader),
        None if was_listed => Ok(Box::new(io::empty())),
        None => Err(Error::invalid("it does not exist")),
    }
}

/// `number` counts the lines. The last is passed over if it was cut short, as by a crash or a write under way.
fn next_sample(reader: &mut dyn BufRead, number: &mut u64) -> Result<Option<Sample>> {
    loop {
        let mut line = Vec::new();
        let read = (&mut *reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let length = read.map_err(|error| Error::invalid(error.to_string()))? as u64;
        *number += 1;
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let is_cut = !line.ends_with(b"\n") && length < MAX_LINE_BYTES && *number > 1;
        match Sample::parse(text) {
            Ok(sample) => return Ok(Some(sample)),
            Err(_) if length == 0 || is_cut => return Ok(None),
            Err(_) if text.is_empty() => {}
            Err(cause) => return Err(Error::invalid(format!("line {number}: {cause}"))),
        }
    }
}
