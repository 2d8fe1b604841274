//! A body as plain instructions on registers, and how they run.

use halocline_core::diagnostic::Result;

use super::{
    access::Access,
    arithmetic::Kernel,
    lanes::{Lanes, Mask, RUN, Run, active, holding},
};

/// One step of a body. A register is named by its number.
pub enum Instruction<'s> {
    /// Sets a register from earlier ones.
    Compute(usize, Kernel),
    /// Sets a register to the coordinate along an axis, plus an offset.
    Index(usize, usize, i64),
    Read(usize, Access<'s>),
    Write(usize, Access<'s>),
    /// Copies the active lanes only, and so merges the values of branches and of rounds.
    Move {
        to: usize,
        from: usize,
    },
    If {
        condition: usize,
        then: Vec<Self>,
        otherwise: Vec<Self>,
    },
    /// Runs `before`, then `after` at the lanes where the condition holds, until none is left.
    While {
        before: Vec<Self>,
        condition: usize,
        after: Vec<Self>,
    },
}

/// A translated body.
pub struct Code<'s> {
    pub instructions: Vec<Instruction<'s>>,
    /// What each register starts as. Nothing overwrites those that hold constants.
    pub initial: Vec<u64>,
}

impl Code<'_> {
    /// The registers that one thread needs.
    pub fn registers(&self) -> Vec<Lanes> {
        self.initial.iter().map(|&value| [value; RUN]).collect()
    }

    /// Evaluates the body at up to [`RUN`] points.
    pub fn run(&self, run: &Run, registers: &mut [Lanes]) -> Result<()> {
        let mask = Mask::MAX >> (RUN - run.count);
        execute(&self.instructions, run, mask, registers)
    }
}

fn execute(block: &[Instruction], run: &Run, mask: Mask, registers: &mut [Lanes]) -> Result<()> {
    if mask == 0 {
        return Ok(());
    }
    for instruction in block {
        match instruction {
            Instruction::Compute(target, kernel) => {
                let (earlier, rest) = registers.split_at_mut(*target);
                kernel(earlier, &mut rest[0], mask);
            }
            &Instruction::Index(target, axis, offset) => {
                for (n, lane) in (0..).zip(&mut registers[target]) {
                    *lane = (run.first[axis] + n * run.step[axis] + offset) as u64;
                }
            }
            Instruction::Read(target, access) => {
                let (earlier, rest) = registers.split_at_mut(*target);
                access.read(run, mask, earlier, &mut rest[0])?;
            }
            Instruction::Write(value, access) => {
                access.write(run, mask, registers, &registers[*value])?;
            }
            &Instruction::Move { to, from } => {
                active(mask).for_each(|lane| registers[to][lane] = registers[from][lane]);
            }
            Instruction::If {
                condition,
                then,
                otherwise,
            } => {
                let taken = holding(&registers[*condition]);
                execute(then, run, mask & taken, registers)?;
                execute(otherwise, run, mask & !taken, registers)?;
            }
            Instruction::While {
                before,
                condition,
                after,
            } => {
                let mut going = mask;
                while going != 0 {
                    execute(before, run, going, registers)?;
                    going &= holding(&registers[*condition]);
                    execute(after, run, going, registers)?;
                }
            }
        }
    }
    Ok(())
}
