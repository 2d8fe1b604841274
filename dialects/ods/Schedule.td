// The schedule: the attributes that hold the autoschedule's decisions and the user's pins (values
// fixed by hand). `build.rs` generates a constant in `src/schedule` for each definition, and an
// enum for each `Words`.

//===----------------------------------------------------------------------===//
// The values that an attribute takes
//===----------------------------------------------------------------------===//

class Values<string type> { string rustType = type; }

// `count` integers, each from `least` to `most` inclusive. A single one is stored as an i64, and
// several as an array<i64>.
class Numbers<int count_, int least_, int most_>
    : Values<!if(!eq(count_, 1), "i64", "[i64; " # count_ # "]")> {
  int count = count_;
  int least = least_;
  int most = most_;
}

class Word<string word_, string summary_> {
  string word = word_;
  string summary = summary_;
}

class Words<string enum, list<Word> words_> : Values<enum> { list<Word> words = words_; }
class PowerOfTwo<int most_> : Values<"i64"> { int most = most_; }
class UpTo<int most> : Numbers<1, 0, most>;

def Flag : UpTo<1> { let rustType = "bool"; }
def Sizes : Numbers<3, 1, 1024>;
def Axes : Values<"[i64; 3]">;
def Name : Values<"Text">;
def Unit : Values<"()">;

//===----------------------------------------------------------------------===//
// Keys, which schedule files, the language and the tuner may pin
//===----------------------------------------------------------------------===//

// A schedule attribute, named `stencil.` plus the definition's name in lower case: TILE gives
// `stencil.tile`. `scope` names a variant of `schedule::Scope`.
class ScheduleAttr<string scope_, Values values_, string summary_> {
  string scope = scope_;
  Values values = values_;
  string summary = summary_;
}

class ScheduleKey<string scope, Values values, string summary> : ScheduleAttr<scope, values, summary>;

def KEEP : ScheduleKey<"Stage", Words<"Keep", [
    Word<"recompute", "Nowhere: each reader computes the results again.">,
    Word<"chip", "In registers or workgroup memory of the kernel that reads them.">,
    Word<"memory", "In a temporary field.">]>,
  "where its results live until they are read">;
def KERNEL : ScheduleKey<"Stage", Name,
  "stages with one name here are computed by one kernel">;
def TILE : ScheduleKey<"ParallelKernel", Sizes,
  "the points that one thread computes along i, j and k, in one step">;
def MARCH : ScheduleKey<"ParallelKernel", Sizes,
  "the steps that one thread takes from tile to tile, along one of i, j and k">;
def SHARE : ScheduleKey<"ParallelKernel", Words<"Share", [
    Word<"thread", "Each thread computes all that it needs.">,
    Word<"warp", "The threads of a warp pass values to one another.">]>,
  "whether a value is computed once in each thread that needs it, or once in a warp">;
def SPLIT : ScheduleKey<"ParallelKernel", Words<"Split", [
    Word<"boundary", "The boundary strips are kernels of their own.">,
    Word<"none", "One kernel computes all points.">]>,
  "whether its boundary strips are compiled apart from its interior">;
def PREFETCH : ScheduleKey<"Kernel", UpTo<16>,
  "how far ahead it loads: in layers of blocks, or in levels of a sweep">;
def BATCH_OPS : ScheduleKey<"SweepKernel", UpTo<4096>,
  "the most operations in a batch, so that larger runs of levels take fewer levels than `prefetch`">;
def LOOKAHEAD : ScheduleKey<"SweepKernel", UpTo<64>,
  "the levels by which a sweep asks the cache for its inputs ahead of reading them">;
def THREAD : ScheduleKey<"SweepKernel", Words<"ThreadWork", [
    Word<"column", "A thread takes a column through all levels.">,
    Word<"point", "A thread takes one point, if no level depends on another.">]>,
  "whether a thread takes a column or, if no level depends on another, a point">;
def TRANSPOSE : ScheduleKey<"SweepKernel", Flag,
  "1 if threads load and store one another's levels in a sweep along the fastest axis">;
def RESIDENT : ScheduleKey<"SweepKernel", UpTo<16384>,
  "the bytes of each column that stay on the chip, of states that only the sweep sees">;
def REGISTERS : ScheduleKey<"Kernel", UpTo<255>,
  "the most registers that a GPU's thread may take; 0 for no limit">;
def BLOCK : ScheduleKey<"Kernel", Sizes,
  "the threads in a GPU's block along i, j and k">;
def ORDER : ScheduleKey<"Kernel", Axes,
  "the axes along which a GPU's blocks follow one another, the fastest first">;
def SECTORS : ScheduleKey<"ParallelKernel", Words<"Sectors", [
    Word<"none", "No output.">,
    Word<"ragged", "The outputs whose rows are likely to begin or end within a sector.">,
    Word<"all", "Every output whose rows could.">]>,
  "the outputs for which a CUDA kernel fetches the sectors at the ends of a row before it stores them">;
def SELECT : ScheduleKey<"Kernel", UpTo<1024>,
  "the most operations in both sides of a branch that CUDA computes and selects from; 0 keeps all branches">;
def DIVISIONS : ScheduleKey<"Kernel", UpTo<16>,
  "the most divisions that share one test for hard cases on CUDA; 0 leaves each to the assembler">;
def VECTOR : ScheduleKey<"Kernel", PowerOfTwo<64>,
  "the points that a CPU computes in the lanes of one vector">;
def STREAM : ScheduleKey<"Kernel", Flag,
  "1 if a CPU stores past its caches the outputs that the kernel does not read">;
def STREAM_OUTPUTS : ScheduleKey<"Kernel", UpTo<64>,
  "the most outputs that a CPU stores past its caches, where `stream` is 1">;
def BLOCK_ROWS : ScheduleKey<"ParallelKernel", UpTo<65536>,
  "the rows along j that a CPU takes through all levels before the next; 0 for all">;
def SLIDE : ScheduleKey<"ParallelKernel", Words<"Slide", [
    Word<"none", "The kernel has loops of its own.">,
    Word<"levels", "The kernels advance together level by level.">,
    Word<"rows", "The kernels advance together row by row.">]>,
  "the steps by which a CPU runs it in one loop with the kernels beside it, if at all">;

//===----------------------------------------------------------------------===//
// Attributes that passes write, and users cannot pin
//===----------------------------------------------------------------------===//

def NAME : ScheduleAttr<"Stage", Name,
  "the name by which schedules and `explain` know a stage">;
def STRIP_OF : ScheduleAttr<"ParallelKernel", Name,
  "on a boundary strip, the name of the kernel that it was cut from">;
def LAUNCH : ScheduleAttr<"Kernel", Numbers<2, 0, 0x7fffffff>,
  "the number of the launch or the CPU's loop that a kernel shares, and its position in that">;
def ROWS : ScheduleAttr<"SweepKernel", Unit,
  "a row of columns goes from level to level together, so that it can be vectorised">;
