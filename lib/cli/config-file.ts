import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { messageOf } from '../common/logger.js';
import { OptionsError } from '../common/options.js';
import { isMapping } from './outline.js';
import { parseYaml } from './yaml-text.js';

/** The settings that flags and variables are laid over. */
export interface BaseSettings {
  data: Record<string, unknown>;
  /** What its relative paths start from. */
  folder: string;
  /** Where a key is written, or would be. */
  sourceOf(path: readonly PropertyKey[]): string;
}

export const noFile = (): BaseSettings => ({ data: {}, folder: process.cwd(), sourceOf: () => 'no --config file' });

/** Windows tools save UTF-16, which starts with a byte-order mark or has a zero in its first character. */
function encodingOf([first, second]: Buffer): string {
  if (first === 0xfe || first === 0) return 'utf-16be';
  return first === 0xff || second === 0 ? 'utf-16le' : 'utf-8';
}

export async function readConfigFile(file: string): Promise<BaseSettings> {
  const bytes = await readFile(file).catch((error: unknown) => {
    throw new OptionsError(`${file}: cannot read the configuration file: ${messageOf(error)}`);
  });
  const yaml = parseYaml(new TextDecoder(encodingOf(bytes)).decode(bytes), file);
  const data = yaml.data ?? {};
  if (!isMapping(data)) throw new OptionsError(`${file}: expected the keys provider, node, executor and log at the top level`);
  return { data, folder: dirname(resolve(file)), sourceOf: (path) => [file, yaml.lineOf(path)].filter(Boolean).join(':') };
}
