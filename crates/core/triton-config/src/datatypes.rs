//! Between a configuration's `TYPE_*` numbers and tensors' datatypes.

use infermux_tensor::DataType;
use infermux_wire::inference::DataType as Configured;

const PAIRS: [(Configured, DataType); 14] = [
    (Configured::TypeBool, DataType::Bool),
    (Configured::TypeUint8, DataType::U8),
    (Configured::TypeUint16, DataType::U16),
    (Configured::TypeUint32, DataType::U32),
    (Configured::TypeUint64, DataType::U64),
    (Configured::TypeInt8, DataType::I8),
    (Configured::TypeInt16, DataType::I16),
    (Configured::TypeInt32, DataType::I32),
    (Configured::TypeInt64, DataType::I64),
    (Configured::TypeFp16, DataType::F16),
    (Configured::TypeFp32, DataType::F32),
    (Configured::TypeFp64, DataType::F64),
    (Configured::TypeString, DataType::Bytes),
    (Configured::TypeBf16, DataType::Bf16),
];

/// `None` for `TYPE_INVALID`, which is what an unset field holds.
pub fn datatype(configured: i32) -> Option<DataType> {
    PAIRS.into_iter().find(|pair| pair.0 as i32 == configured).map(|pair| pair.1)
}

/// `TYPE_INVALID` for complex numbers, which a configuration cannot name.
pub fn config_datatype(datatype: DataType) -> i32 {
    PAIRS.into_iter().find(|pair| pair.1 == datatype).map_or(Configured::TypeInvalid, |pair| pair.0) as i32
}
