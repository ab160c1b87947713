//! The one error type that crosses the core. Each front end maps [`Code`] to its own statuses.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// gRPC's status codes, with their numbers, and two that HTTP tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Cancelled = 1,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    OutOfRange = 11,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
    Unauthenticated = 16,
    /// A request past a size limit: 413, or RESOURCE_EXHAUSTED.
    TooLarge,
    /// Refused by a queue and never run, so safe to retry: 503 with `Retry-After`, or UNAVAILABLE.
    Overloaded,
}

impl Code {
    const ALL: [Self; 18] = {
        use Code::*;
        [
            Cancelled,
            Unknown,
            InvalidArgument,
            DeadlineExceeded,
            NotFound,
            AlreadyExists,
            PermissionDenied,
            ResourceExhausted,
            FailedPrecondition,
            Aborted,
            OutOfRange,
            Unimplemented,
            Internal,
            Unavailable,
            DataLoss,
            Unauthenticated,
            TooLarge,
            Overloaded,
        ]
    };

    /// The code that `as` turns into `number`.
    pub fn from_number(number: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|&code| code as usize == number)
    }

    pub fn grpc_number(self) -> i32 {
        match self {
            Self::TooLarge => Self::ResourceExhausted as i32,
            Self::Overloaded => Self::Unavailable as i32,
            code => code as i32,
        }
    }

    /// The usual one. 499 is the customary status for a client that has left.
    pub fn http_status(self) -> u16 {
        match self {
            Self::InvalidArgument | Self::FailedPrecondition | Self::OutOfRange => 400,
            Self::Unauthenticated => 401,
            Self::PermissionDenied => 403,
            Self::NotFound => 404,
            Self::AlreadyExists | Self::Aborted => 409,
            Self::TooLarge => 413,
            Self::ResourceExhausted => 429,
            Self::Cancelled => 499,
            Self::Unknown | Self::Internal | Self::DataLoss => 500,
            Self::Unimplemented => 501,
            Self::Unavailable | Self::Overloaded => 503,
            Self::DeadlineExceeded => 504,
        }
    }
}

/// Names the thing and the cause, and where it can, the remedy. Clients read it, so an error that
/// answers a request holds no server path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    code: Code,
    message: String,
    hint: Option<String>,
    is_transient: bool,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(Details { code, message: message.into(), hint: None, is_transient: false }))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Code::Internal, message)
    }

    pub fn cancelled() -> Self {
        Self::new(Code::Cancelled, "the caller cancelled the request")
    }

    pub fn deadline_exceeded() -> Self {
        Self::new(Code::DeadlineExceeded, "the request's deadline passed before the model answered")
    }

    pub(crate) fn unanswered() -> Self {
        Self::internal("the model ended the request without answering it")
    }

    /// Marks the cause as transient, such as a shortage, so that a load is retried.
    #[must_use]
    pub fn transient(mut self) -> Self {
        self.0.is_transient = true;
        self
    }

    /// Replaces the message, and keeps the code, the hint and whether it is transient.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.0.message = message.into();
        self
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn with_any_hint(mut self, hint: Option<impl Into<String>>) -> Self {
        self.0.hint = hint.map(Into::into).or(self.0.hint.take());
        self
    }

    /// Puts `prefix` in front of the message, as it is.
    #[must_use]
    pub fn prefixed(mut self, prefix: impl fmt::Display) -> Self {
        self.0.message = format!("{prefix}{}", self.0.message);
        self
    }

    pub fn is_transient(&self) -> bool {
        self.0.is_transient
    }

    /// Whether a step that failed with this ends its sequence: its client cannot tell if the step was taken.
    pub fn ends_sequence(&self) -> bool {
        matches!(self.code(), Code::Cancelled | Code::DeadlineExceeded | Code::Aborted)
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

/// One line, since it also travels in gRPC trailers and log lines.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.hint().map_or(Ok(()), |hint| write!(f, "; hint: {hint}"))
    }
}

impl std::error::Error for Error {}

/// For a tensor that the server builds itself.
impl From<infermux_tensor::TensorError> for Error {
    fn from(error: infermux_tensor::TensorError) -> Self {
        Self::internal(error.to_string())
    }
}

impl From<infermux_wire::Unfit> for Error {
    fn from(unfit: infermux_wire::Unfit) -> Self {
        let is_malformed = unfit == infermux_wire::Unfit::Malformed;
        Self::new(if is_malformed { Code::InvalidArgument } else { Code::TooLarge }, unfit.to_string())
    }
}
