import { AUDIT_ARCH, PR, type SyscallName, syscallNumber } from './abi.js';
import type { SyscallProcess } from './syscall-process.js';

const MODE_FILTER = 2;
/** Offsets in `struct seccomp_data`, on a little-endian processor. */
const FIELD = { number: 0, arch: 4, firstArgument: 16 };
const ALLOW = 0x7fff0000;
/** The "error" 0: the call is not made, and reports success. */
const SKIP = 0x00050000;

/** One instruction of classic BPF. A jump counts the instructions that it passes over. */
function instruction(code: number, operand: number, ifEqual = 0, otherwise = 0): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeUInt16LE(code, 0);
  bytes.writeUInt8(ifEqual, 2);
  bytes.writeUInt8(otherwise, 3);
  bytes.writeUInt32LE(operand, 4);
  return bytes;
}

const load = (offset: number): Buffer => instruction(0x20, offset);
const finish = (verdict: number): Buffer => instruction(0x06, verdict);

/** Allows the call unless the field has one of these values. */
const allowUnless = (offset: number, values: number[]): Buffer[] => [
  load(offset),
  ...values.map((value, index) => instruction(0x15, value, values.length - index)),
  finish(ALLOW),
];

/**
 * From now on these calls do nothing and succeed, in the process and in all that it starts.
 * With `firstArguments`, only those that are made with one of them.
 */
export async function skipCalls(
  target: SyscallProcess,
  names: SyscallName[],
  firstArguments?: number[],
): Promise<void> {
  const numbers = names.flatMap((name) => syscallNumber(name) ?? []);
  const filter = Buffer.concat([
    ...allowUnless(FIELD.arch, [AUDIT_ARCH]),
    ...allowUnless(FIELD.number, numbers),
    ...(firstArguments ? allowUnless(FIELD.firstArgument, firstArguments) : []),
    finish(SKIP),
  ]);
  await target.call('prctl', PR.SET_SECCOMP, MODE_FILTER, { filter }, 0, 0);
}
