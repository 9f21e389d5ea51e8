import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { z } from 'zod';
import { errorFields, messageOf } from '../common/logger.js';
import { OptionsError } from '../common/options.js';
import type { Finding, Logger, Provider, ProviderFactory } from '../provider/index.js';

export interface ProviderModule {
  default: ProviderFactory<unknown>;
  optionsSchema?: z.ZodType;
  doctor?(
    options: unknown,
    logger: Logger,
    site: { apiServer: string | undefined; waitSeconds?: number },
  ): Promise<Finding[]>;
}

/** The providers that come with the package, as this file would import them. */
export const BUILT_IN: Record<string, string> = {
  remote: '../link/module.js',
  interlink: '../interlink/module.js',
  memory: '../testing/memory-provider.js',
  'podferry/slurm': 'podferry/slurm',
};

const REQUIRED_METHODS = ['createPod', 'deletePod', 'listPods'] as const;

/** Looks as an import would: beside the file that names the package, in the working folder, and beside podferry. */
async function findPackage(name: string, folder: string): Promise<string | undefined> {
  const { resolve: resolveImport } = await import('import-meta-resolve');
  const folders = [folder, process.cwd()].map((start) => pathToFileURL(join(start, '/')).href);
  for (const parent of [...folders, import.meta.url]) {
    try {
      return resolveImport(name, parent);
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      // A CommonJS package may export itself to `require` alone.
      if (code === 'ERR_PACKAGE_PATH_NOT_EXPORTED') return pathToFileURL(createRequire(parent).resolve(name)).href;
      if (code !== 'ERR_MODULE_NOT_FOUND') throw error;
    }
  }
  return undefined;
}

/** Node gives all of a CommonJS module's `exports` as its default export, with a compiled `default` inside. */
function exportsOf(namespace: { default?: unknown }): Partial<ProviderModule> {
  const commonJs = Object(namespace.default) as Partial<ProviderModule>;
  return typeof commonJs.default === 'function' ? commonJs : ({ ...commonJs, ...namespace } as Partial<ProviderModule>);
}

async function locate(name: string, folder: string): Promise<string> {
  if (Object.hasOwn(BUILT_IN, name)) return BUILT_IN[name] as string;
  const path = resolve(folder, name);
  if (/\.[cm]?[jt]s$/.test(name) && existsSync(path)) return pathToFileURL(path).href;
  if (/^[./]/.test(name))
    throw new Error(`${path} is not a JavaScript file; give the path of the built module, such as ./dist/index.js`);
  const found = await findPackage(name, folder);
  if (found !== undefined) return found;
  throw new Error(
    `no such package is installed; expected one of ${Object.keys(BUILT_IN).join(', ')}, an installed package or a path`,
  );
}

/** Imports a provider module by its name or path. `source` says where that was written. */
export async function loadProviderModule(name: string, folder: string, source: string): Promise<ProviderModule> {
  try {
    const module = exportsOf((await import(await locate(name, folder))) as object);
    if (typeof module.default !== 'function')
      throw new Error('its default export must be a function (options, logger) that returns the provider');
    if (module.optionsSchema && !('_zod' in module.optionsSchema))
      throw new Error('its optionsSchema must be a schema of zod 4');
    return module as ProviderModule;
  } catch (error) {
    throw new OptionsError(`${source}: provider.module: cannot load "${name}": ${messageOf(error)}`, { cause: error });
  }
}

async function runFactory(module: ProviderModule, options: unknown, logger: Logger): Promise<Provider | undefined> {
  try {
    return await module.default(options, logger);
  } catch (error) {
    // By name, since the module may have another copy of the library.
    const isWrongOption = error instanceof Error && error.name === 'OptionsError';
    if (!isWrongOption) logger.error('the provider could not be made', errorFields(error));
    throw error;
  }
}

export async function createProvider(module: ProviderModule, options: unknown, logger: Logger): Promise<Provider> {
  const provider = await runFactory(module, options, logger);
  const missing = REQUIRED_METHODS.filter((method) => typeof provider?.[method] !== 'function');
  if (provider && missing.length === 0) return provider;
  throw new OptionsError(`provider.module: what its default export returned lacks ${missing.join(', ')}`);
}
