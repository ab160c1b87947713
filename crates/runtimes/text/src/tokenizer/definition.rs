//! The tokenizer that `transformers` would build from a folder, as the JSON of `tokenizer.json`.
//!
//! That file is not the whole truth: for the classes that it knows, `transformers` takes the vocabulary
//! from it and other parts from `tokenizer_config.json`.

use infermux_model::{Error, Result};
use serde_json::{Map, Value, json};

use crate::folder::{Folder, read_json, read_text};

/// The classes whose tokenizers differ in what matters here.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Bert,
    Deberta,
    DistilBert,
    MpNet,
    Roberta,
    XlmRoberta,
    Other,
}

fn class(folder: &Folder) -> Class {
    let named =
        [&folder.tokenizer_config, &folder.config].into_iter().find_map(|it| it["tokenizer_class"].as_str());
    let name = named.or(folder.config["model_type"].as_str()).unwrap_or_default().to_lowercase();
    match name.trim_end_matches("fast").trim_end_matches("tokenizer") {
        "bert" | "electra" | "ernie" | "nomic_bert" | "mobilebert" | "convbert" | "squeezebert" => {
            Class::Bert
        }
        "deberta" | "debertav2" | "deberta-v2" => Class::Deberta,
        "distilbert" => Class::DistilBert,
        "mpnet" => Class::MpNet,
        "roberta" => Class::Roberta,
        "xlmroberta" | "xlm-roberta" => Class::XlmRoberta,
        _ => Class::Other,
    }
}

/// Whether the model is told which text of a pair each token is from.
pub fn gives_types(folder: &Folder) -> bool {
    match folder.tokenizer_config["model_input_names"].as_array() {
        Some(names) => names.iter().any(|name| name == "token_type_ids"),
        None => matches!(class(folder), Class::Bert | Class::Deberta),
    }
}

pub fn read(folder: &Folder) -> Result<Value> {
    let (class, config) = (class(folder), &folder.tokenizer_config);
    let is_word_piece = matches!(class, Class::Bert | Class::DistilBert | Class::MpNet);
    let mut definition = match read_json::<Map<String, Value>>(&folder.path, "tokenizer.json")? {
        Some(definition) => Value::Object(definition),
        None => match read_text(&folder.path, "vocab.txt")?.filter(|_| is_word_piece) {
            Some(vocabulary) => word_piece(&vocabulary, class, folder)?,
            None => {
                return Err(Error::invalid("it has no tokenizer.json").with_hint(
                    "write one with `AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)`",
                ));
            }
        },
    };
    if is_word_piece && definition["normalizer"]["type"] == "BertNormalizer" {
        let keys = [
            ("do_lower_case", "lowercase"),
            ("strip_accents", "strip_accents"),
            ("tokenize_chinese_chars", "handle_chinese_chars"),
        ];
        for (setting, key) in keys {
            if let Some(value) = config.get(setting).filter(|it| it.is_boolean() || key == "strip_accents") {
                definition["normalizer"][key] = value.clone();
            }
        }
    }
    let adds_space = config["add_prefix_space"].as_bool();
    if class == Class::Roberta && definition["pre_tokenizer"]["type"] == "ByteLevel" {
        definition["pre_tokenizer"]["add_prefix_space"] = adds_space.unwrap_or(false).into();
    }
    if class == Class::XlmRoberta {
        let kept = normalizers(&mut definition).into_iter().find(|it| it["type"] == "Precompiled");
        let scheme = if adds_space.unwrap_or(true) { "always" } else { "never" };
        definition["normalizer"] = kept.unwrap_or_default();
        definition["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [
            {"type": "WhitespaceSplit"},
            {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true},
        ]});
    }
    if folder.lowercases() {
        let mut steps = normalizers(&mut definition);
        if !steps.iter().any(|step| step["type"] == "Lowercase") {
            steps.insert(0, json!({"type": "Lowercase"}));
        }
        definition["normalizer"] = json!({"type": "Sequence", "normalizers": steps});
    }
    definition["padding"] = Value::Null;
    Ok(definition)
}

/// Takes them out of `definition`.
fn normalizers(definition: &mut Value) -> Vec<Value> {
    match definition["normalizer"].take() {
        Value::Null => Vec::new(),
        step => step["normalizers"].as_array().cloned().unwrap_or_else(|| vec![step]),
    }
}

/// From a list of tokens, which is all that older folders have.
fn word_piece(vocabulary: &str, class: Class, folder: &Folder) -> Result<Value> {
    let config = &folder.tokenizer_config;
    let ids: Map<_, _> =
        vocabulary.lines().enumerate().map(|(id, token)| (token.into(), id.into())).collect();
    let special = |role: &str, bert: &str, mpnet: &str| {
        let named = config[role].as_str().or(config[role]["content"].as_str());
        let token = named.unwrap_or(if class == Class::MpNet { mpnet } else { bert });
        let id = ids.get(token).ok_or_else(|| Error::invalid(format!("vocab.txt has no token {token}")))?;
        Ok::<_, Error>((token.to_owned(), id.clone()))
    };
    let (first, last) = (special("cls_token", "[CLS]", "<s>")?, special("sep_token", "[SEP]", "</s>")?);
    let unknown = special("unk_token", "[UNK]", "[UNK]")?;
    let optional = [special("pad_token", "[PAD]", "<pad>"), special("mask_token", "[MASK]", "<mask>")];
    let specials =
        [first.clone(), last.clone(), unknown.clone()].into_iter().chain(optional.into_iter().flatten());
    let others = read_json::<Map<String, Value>>(&folder.path, "added_tokens.json")?.unwrap_or_default();
    let others = others.into_iter().filter(|(token, _)| !ids.contains_key(token));
    let mut added: Vec<_> = (specials.map(|token| (token, true)).chain(others.map(|token| (token, false))))
        .map(|((content, id), is_special)| {
            let flag = |name: &str, default| {
                config["added_tokens_decoder"][id.to_string()][name].as_bool().unwrap_or(default)
            };
            json!({
                "id": id, "content": content, "special": flag("special", is_special),
                "normalized": flag("normalized", !is_special), "single_word": flag("single_word", false),
                "lstrip": flag("lstrip", false), "rstrip": flag("rstrip", false),
            })
        })
        .collect();
    added.sort_by_key(|token| token["id"].as_u64());
    let template = if class == Class::MpNet { "RobertaProcessing" } else { "BertProcessing" };
    let mut definition = json!({
        "version": "1.0", "truncation": null, "added_tokens": added, "decoder": null,
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
            "strip_accents": null, "lowercase": true,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": template, "cls": first, "sep": last},
        "model": {
            "type": "WordPiece", "unk_token": unknown.0, "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    });
    definition["model"]["vocab"] = ids.into();
    Ok(definition)
}
