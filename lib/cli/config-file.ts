import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { messageOf } from '../common/logger.js';
import { OptionsError } from '../common/options.js';
import { decodeText } from '../common/text.js';
import { isMapping, Outline } from './outline.js';
import type { ConfigFlags } from './flags.js';
import { parseYaml, type YamlText } from './yaml-text.js';

/** The settings that flags and variables are laid over. */
export interface BaseSettings {
  data: Record<string, unknown>;
  /** What its relative paths start from. */
  folder: string;
  warnings?: string[];
  /** Where a key is written, or would be. */
  sourceOf(path: readonly PropertyKey[]): string;
}

async function readYaml(file: string): Promise<YamlText> {
  const bytes = await readFile(file).catch((error: unknown) => {
    throw new OptionsError(`${file}: cannot read the configuration file: ${messageOf(error)}`);
  });
  return parseYaml(decodeText(bytes), file);
}

async function readOwnFile(file: string): Promise<BaseSettings> {
  const yaml = await readYaml(file);
  const data = yaml.data ?? {};
  if (!isMapping(data))
    throw new OptionsError(`${file}: expected the keys provider, node, executor and log at the top level`);
  if ('InterlinkURL' in data)
    throw new OptionsError(
      `${file}: this is the file of an interLink node; give it to "podferry node --interlink-config"`,
    );
  return {
    data,
    folder: dirname(resolve(file)),
    sourceOf: (path) => [file, yaml.lineOf(path)].filter(Boolean).join(':'),
  };
}

async function readInterlinkFile(file: string): Promise<BaseSettings> {
  const { fromInterlinkNodeConfig } = await import('../interlink/node-config.js');
  // interLink takes relative paths from the working folder.
  const folder = process.cwd();
  const { warnings, ...data } = fromInterlinkNodeConfig(
    new Outline().interpret((await readYaml(file)).data, '', folder),
    process.env,
    file,
  );
  return { data, folder, warnings, sourceOf: (path) => (path.join('.') === 'node.name' ? '--name or NODENAME' : file) };
}

export async function readBaseSettings({ config, interlinkConfig }: ConfigFlags): Promise<BaseSettings> {
  if (interlinkConfig) return readInterlinkFile(interlinkConfig);
  return config ? readOwnFile(config) : { data: {}, folder: process.cwd(), sourceOf: () => 'no --config file' };
}
