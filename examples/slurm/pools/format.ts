// A pool's folder, through which executors and agents work together. docs/pools.md lists its files.
import { join } from 'node:path';
import type { Cause } from 'podferry';
import type { Gres } from '../gres.js';
import type { ComputeNode } from '../options.js';
import type { Amounts } from './amounts.js';
import { RecordFolder } from './record-folder.js';

/** Holds the folders of all pools. A later format gets another, so that its agents never meet this one's files. */
export const POOLS_FOLDER = join('pools', 'v1');

/** How to make an allocation that suits a ticket. */
export interface Recipe {
  /** Options of sbatch. For a group they lack the size, which depends on all its members. */
  flags: [string, string | true][];
  node: ComputeNode;
  /** Shell text to run before the agent. */
  commands: string[];
  /** What one allocation of a pool holds. */
  room: Amounts;
  maxJobs?: number;
  idleSeconds: number;
  groupSize?: number;
}

/** A pod's wish for a step. It holds no secret. */
export interface Ticket {
  /** Tickets with the same recipe have the same key, and only they share an allocation. */
  key: string;
  recipe: Recipe;
  /** By the executor's clock, in milliseconds since 1970. */
  madeAt: number;
  directory: string;
  outputFile: string;
  command: string[];
  /** Options of srun. */
  options: string[];
  needs: Amounts;
  /** Those of its needs, with their models. */
  gres: Gres[];
  /** The time that the pod asks for. */
  seconds?: number;
  /** Without that, its `activeDeadlineSeconds`, if a new allocation has so long. */
  deadlineSeconds?: number;
  graceSeconds: number;
}

/** What an agent is told of its allocation. */
export interface AllocationPlan {
  key: string;
  madeAt: number;
  /** Tells apart the plans of two executors that race. */
  mark: string;
  room: Amounts;
  /** The time limit that was asked for. */
  seconds?: number;
  idleSeconds: number;
  /** Each member gets a place as large as the largest needs, with these options of srun. */
  group?: { size: number; place: Amounts; options: string[] };
  programs: Record<'srun' | 'scancel' | 'squeue', string>;
}

/** How a step or an allocation ended. */
export interface End {
  /** As Slurm names it. Absent for an allocation that Slurm has forgotten, or that was never submitted. */
  state?: string;
  /** Replaces what the state would say. */
  cause?: Cause;
  /** The last words of an allocation that failed before its agent started. */
  output?: string;
  at: number;
}

/** Who has a ticket: an allocation, or an executor that ended it first. */
export type Taker = { allocation: string } | { end: End };

export interface StepStart {
  /** Such as `123.4`. */
  id: string;
  host: string;
}

/** Written by an agent as it starts, or without an id by an executor that has given up on the submission. */
export interface AllocationStart {
  id?: string;
  /** Tells a job that was requeued from its first run. */
  at?: number;
}

export interface PoolFolder {
  tickets: RecordFolder;
  jobs: RecordFolder;
}

export const openPoolFolder = (path: string): PoolFolder => ({
  tickets: new RecordFolder(join(path, 'tickets')),
  jobs: new RecordFolder(join(path, 'jobs')),
});

/** The names that have a file with this ending, oldest first. */
export function namesWith(ending: string, files: Set<string>): string[] {
  const matching = [...files].filter((file) => file.endsWith(ending));
  return matching.map((file) => file.slice(0, -ending.length)).sort();
}

/** A ticket that is given back is offered again under the next number, so no file of it ever has to change. */
export function offerOf(name: string, files: Set<string>): { offer: string; returns: number } {
  let returns = 0;
  while (files.has(`${name}.${returns}.returned`)) returns++;
  return { offer: `${name}.${returns}`, returns };
}
