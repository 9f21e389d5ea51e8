// What the files of a pool's folder hold.
import * as z from 'zod';
import type { ComputeNode } from '../options.js';

const words = z.array(z.string());
const amounts = z.record(z.string(), z.number());

const recipe = z.object({
  /** Options of sbatch. For a group they lack the size, which depends on all its members. */
  flags: z.array(z.tuple([z.string(), z.union([z.string(), z.literal(true)])])),
  node: z.custom<ComputeNode>((value) => typeof value === 'object' && value !== null),
  /** Shell text to run before the agent. */
  commands: words,
  /** What one allocation of a pool holds. */
  room: amounts,
  maxJobs: z.number().optional(),
  idleSeconds: z.number(),
  groupSize: z.number().optional(),
});

const ticket = z.object({
  /** Tickets with the same recipe have the same key, and only they share an allocation. */
  key: z.string(),
  recipe,
  /** By the executor's clock, in milliseconds since 1970. */
  madeAt: z.number(),
  directory: z.string(),
  outputFile: z.string(),
  command: words,
  /** Options of srun. */
  options: words,
  needs: amounts,
  /** Those of its needs, with their models. */
  gres: z.array(z.object({ name: z.string(), type: z.string().optional(), count: z.number() })),
  /** The time that the pod asks for. */
  seconds: z.number().optional(),
  /** Without that, its `activeDeadlineSeconds`, if a new allocation has so long. */
  deadlineSeconds: z.number().optional(),
  graceSeconds: z.number(),
});

const plan = z.object({
  key: z.string(),
  madeAt: z.number(),
  /** Tells apart the plans of two executors that race. */
  mark: z.string(),
  room: amounts,
  /** The time limit that was asked for. */
  seconds: z.number().optional(),
  idleSeconds: z.number(),
  /** Each member gets a place as large as the largest needs, with these options of srun. */
  group: z.object({ size: z.number(), place: amounts, options: words }).optional(),
  programs: z.object({ srun: z.string(), scancel: z.string(), squeue: z.string() }),
});

const end = z.object({
  /** As Slurm names it. Absent for an allocation that Slurm has forgotten, or that was never submitted. */
  state: z.string().optional(),
  /** Replaces what the state would say. */
  cause: z.object({ reason: z.string(), message: z.string() }).optional(),
  /** The last words of an allocation that failed before its agent started. */
  output: z.string().optional(),
  at: z.number(),
});

const taken = z.union([z.object({ allocation: z.string() }), z.object({ end })]);

/** The id is such as `123.4`. */
const step = z.object({ id: z.string(), host: z.string() });

const start = z.object({
  id: z.string().optional(),
  /** Tells a job that was requeued from its first run. */
  at: z.number().optional(),
});

/** By the ending of the file's name. Files with other endings tell only by being there. */
export const RECORDS = { ticket, taken, step, delay: z.string(), end, plan, id: z.string(), start, yield: z.object() };

export type RecordKind = keyof typeof RECORDS;
export type RecordOf<Kind extends RecordKind> = z.output<(typeof RECORDS)[Kind]>;

/** How to make an allocation that suits a ticket. */
export type Recipe = z.output<typeof recipe>;
/** A pod's wish for a step. It holds no secret. */
export type Ticket = RecordOf<'ticket'>;
/** What an agent is told of its allocation. */
export type AllocationPlan = RecordOf<'plan'>;
/** How a step or an allocation ended. */
export type End = RecordOf<'end'>;
/** Who has a ticket: an allocation, or an executor that ended it first. */
export type Taker = RecordOf<'taken'>;
export type StepStart = RecordOf<'step'>;
/** Written by an agent as it starts, or without an id by an executor that has given up on the submission. */
export type AllocationStart = RecordOf<'start'>;
