// What the server sends, and what the modules pass each other. Only the type checker reads this.

/** `/_infermux/overview` */
interface Overview {
  version: string;
  ready: boolean;
  may_control: boolean;
  loads_on_demand: boolean;
  models: ModelRow[];
}

interface ModelRow {
  name: string;
  state: string;
  engine: string | null;
  batching: string | null;
  /** The version that takes the requests that name none. */
  default: number | null;
  versions: VersionRow[];
  failures: { version: number | null; error: string }[];
  rollout: RolloutSummary | null;
}

interface VersionRow {
  version: number;
  state: string;
  load_seconds: number | null;
}

/** What the console shows beside the sidebar. */
interface MainView {
  title: string;
  /** The sidebar's link to mark. */
  link: string;
  element: HTMLElement;
  /** While the server does not answer, every state is "unknown". */
  update(overview: Overview): unknown;
  /** Reads its own figures, about once a second. */
  measure?(signal?: AbortSignal): Promise<void>;
  /** Takes its live figures away, since a reading failed or is overdue. */
  lose?(): void;
  close?(): void;
}

/** `/_infermux/traffic` */
interface ServerTraffic extends Traffic {
  by_model: Record<string, number>;
}

/** Counts since a version was loaded, or since the server started. */
interface Traffic {
  /** Only counts of one series can be compared. */
  series: string;
  clock_seconds: number;
  /** By HTTP status. */
  statuses: Record<string, number>;
  latency: { seconds: number; bounds: number[]; counts: number[] };
  stages: Record<string, { count: number; seconds: number }>;
  batches: { rows: number; count: number }[];
}

/** An item of `/_infermux/performance`. */
interface VersionPerformance extends Traffic {
  version: number;
  batching: string;
  why: string;
  cost_curves: CostCurve[];
}

interface CostCurve {
  row_bytes: number;
  best_rows: number;
  points: { rows: number; seconds_per_row: number; samples: number }[];
}

interface RolloutSummary {
  state: string;
  stable: number | null;
  /** The version on trial, or last judged. */
  candidate: number | null;
  /** The version on which a verdict would act. */
  undecided: { version: number; content: string } | null;
  stage: string | null;
  waits_for: string[];
  reason: string | null;
  problem: string | null;
}

/** `/_infermux/rollouts/NAME?tensors=false` */
interface Rollout extends RolloutSummary {
  baseline: number | null;
  stage_seconds: number | null;
  awaits_promotion: boolean;
  decided: string | null;
  may_decide: boolean;
  captures: boolean;
  settings: {
    requests: number;
    duration_seconds: number;
    max_errors: number;
    max_slowdown: number;
    min_agreement: number | null;
  };
  evidence: Evidence | null;
  stages: { stage: string; evidence: Evidence | null }[];
  differences: Difference[] | null;
}

interface Evidence {
  stable: Tally;
  candidate: Tally;
  compared: number;
  agreement: number | null;
  dropped_copies: number;
  outputs: Record<string, { method: string; differing: number; largest_difference: number | null }>;
}

interface Tally {
  requests: number;
  errors: number;
  doubtful: number;
  run_ms: Record<"p50" | "p95" | "p99", number | null>;
  scores: Record<string, Bucket[]>;
}

interface Bucket {
  from: number;
  to: number;
  count: number;
}

interface Difference {
  difference: number | null;
  time: string;
  request_id: string;
}

/** `/_infermux/details` */
interface Serving {
  version: number;
  engine: string;
  platform: string;
  backend: string;
  instances: number;
  load_seconds: number;
  batching: string;
  /** Of a text or language model. */
  task: "embed" | "rerank" | "classify" | "chat" | null;
  signatures: Signature[];
  schema: { columns: Column[] } | null;
  routes: { name: string; path: string }[];
}

/** Of a table model. What has its default is left out. */
interface Column {
  name?: string;
  type: string;
  categories?: (string | number | boolean)[];
  ordered?: boolean;
  optional?: boolean;
  unread?: boolean;
  missing?: "nan" | "none" | "na" | "refused";
  missing_values?: string[];
  source?: "model" | "mlflow" | "config" | "settings";
}

interface Signature {
  name: string;
  is_default: boolean;
  /** Whether its input is photos, which the server decodes. */
  takes_photos: boolean;
  /** Whether its input is shaped like a photo's pixels, though nothing says how they are made. */
  takes_pixels: boolean;
  takes_tables: boolean;
  max_rows: number | null;
  streams: boolean;
  /** The parameters that make a request a whole sequence, if the model keeps state. */
  sequence: Record<string, string | number | boolean> | null;
  inputs: TensorSpec[];
  outputs: TensorSpec[];
}

interface TensorSpec {
  name: string;
  datatype: string;
  shape: number[] | null;
  has_rows: boolean;
  optional: boolean;
  labels: string[];
  /** `values` are JSON texts, and repeat to fill the shape. */
  example: { shape: number[]; values: string[] } | null;
}

/** A step of an ensemble's configuration. The values of its maps are the ensemble's tensors. */
interface Step {
  model_name: string;
  input_map?: Record<string, string>;
  output_map?: Record<string, string>;
}

/** JSON whose numbers, strings and words are kept as written, so that no digit is lost. */
type Json = string | Json[] | Map<string, Json>;

/** Either `values`, as JSON texts, or `files`. */
interface Tensor {
  name: string;
  datatype: string;
  shape: number[];
  values: string[];
  files?: { name: string; bytes: Uint8Array<ArrayBuffer> }[];
}

/** A table as the user gave it, with its content type. */
interface Table {
  body: string | File;
  type: string;
  rows?: Rows;
}

/** `/_infermux/preview/rows`. Of a large table, it has only the first rows' cells. */
interface Rows {
  count: number;
  shapes: number[][];
  columns: { name: string; is_read: boolean; cells: (string | null)[] }[];
  notes: string[];
}

/** Files as the user gave them, with the URL's options, and the first few as the model gets them. */
interface Photos {
  files: File[];
  options: Record<string, string>;
  pictures: (Picture | undefined)[];
  assumed?: string;
}

/** `/_infermux/preview/photo` */
interface Picture {
  bitmap: ImageBitmap;
  steps: string[];
}

/** What a signature is called with. */
type Given = Tensor[] | Table | Photos;

/** A form that may take dropped files. */
interface FileForm<T> extends Form<T> {
  take?(files: File[]): void;
}

/** A tensor of an answer, with its values flat. */
interface Output {
  name: string;
  datatype: string;
  shape: number[];
  values: Json[];
  labels: string[];
}

/** One HTTP request. `path` is percent-encoded. */
interface Call {
  method: string;
  path: string;
  headers: Record<string, string>;
  body?: string | Blob | [name: string, value: string | File][];
  streams?: boolean;
  /** The same call through the API's own Python client, if it has one that can make it. */
  python?: string;
  /** Shows its answer, if that is whole and no refusal. */
  view?(answer: Answer): View | Promise<View>;
}

interface Answer {
  call: Call;
  headers: Headers;
  /** Its content type. */
  type: string;
  body: Blob;
  /** Empty, unless its type is one of text. */
  text: string;
  json: Json | undefined;
}

/** Nothing stands for the plain view. */
type View = Node | Node[] | undefined;

/** Controls from which a value is read. Reading throws an error for the user to correct. */
interface Form<T> {
  element: HTMLElement;
  read(): Promise<T>;
  /** Shows the answer to the call that was made of `given`. */
  view?(answer: Answer, given: T): View | Promise<View>;
}

/** A message to a language model, and its reply so far. */
interface Turn {
  question: string;
  reasoning: string;
  reply: string;
  ending?: Ending;
}

/** Either a `note`, or an `error` under a `title`. */
interface Ending {
  note?: string;
  title?: string;
  error?: string;
}

interface OpenApi {
  info: { version: string; description: string };
  tags: { name: string; description?: string }[];
  paths: Record<string, Record<string, Operation>>;
  components: { schemas: Record<string, Schema> };
}

interface Operation {
  tags?: string[];
  summary?: string;
  description?: string;
  /** Of a service's API that yields its answer in pieces. */
  "x-streams"?: boolean;
  parameters?: Parameter[];
  requestBody?: { content: Record<string, Media> };
  responses?: Record<string, { description?: string; content?: Record<string, Media> }>;
}

interface Parameter {
  name: string;
  in: string;
  required?: boolean;
  description?: string;
  example?: unknown;
  schema?: Schema;
}

interface Media {
  schema?: Schema;
  examples?: Record<string, { value?: unknown; externalValue?: string }>;
}

interface Schema {
  $ref?: string;
  type?: string | string[];
  format?: string;
  title?: string;
  description?: string;
  const?: unknown;
  default?: unknown;
  enum?: unknown[];
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  items?: Schema;
  prefixItems?: Schema[];
  minItems?: number;
  maxItems?: number;
  anyOf?: Schema[];
  oneOf?: Schema[];
  allOf?: Schema[];
}
