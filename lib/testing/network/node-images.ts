import { cp, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { CLI, PACKAGE_ROOT } from '../host/package.js';
import { run } from '../host/run.js';
import { BUSYBOX_IMAGE, packLayer, testImages, writeArchive, writeBusyboxRoot } from '../sandbox/images.js';
import { findTool } from '../tools/index.js';
import { PAUSE_IMAGE } from './node-config.js';

const NODE_IN_IMAGE = '/bin/node';

/** The name that the chart and the manifests give podferry's image. */
export async function podferryImage(): Promise<string> {
  const { version } = JSON.parse(await readFile(join(PACKAGE_ROOT, 'package.json'), 'utf8')) as { version: string };
  return `localhost/podferry:${version}`;
}

async function addNode(root: string): Promise<void> {
  const libraries = (await run('ldd', [process.execPath]).catch(() => '')).match(/\/\S+(?= \()/g) ?? [];
  for (const library of libraries) await cp(library, join(root, library), { dereference: true });
  await cp(process.execPath, join(root, NODE_IN_IMAGE), { dereference: true });
}

/**
 * Archives of the sandbox's images, of a pause image, and of podferry's own. That one holds this machine's Node, and
 * the runtime mounts the package itself.
 */
export async function nodeArchives(dir: string, signal?: AbortSignal): Promise<string[]> {
  const work = join(dir, 'image');
  const root = await writeBusyboxRoot(await findTool('busybox', signal), work);
  const env = { PATH: '/bin' };
  const pause = {
    reference: PAUSE_IMAGE,
    config: { cmd: ['sleep', '2147483647'], env },
    archive: join(dir, 'pause.tar'),
  };
  // The example manifests use the public name.
  const reference = BUSYBOX_IMAGE.replace('localhost', 'docker.io/library');
  const busybox = { reference, config: { cmd: ['sh'], env }, archive: join(dir, 'busybox.tar') };
  await packLayer(work);
  for (const image of [pause, busybox]) await writeArchive(image, work);
  await addNode(root);
  await packLayer(work);
  const config = { entrypoint: [NODE_IN_IMAGE, CLI], cmd: ['--help'], env };
  const own = { reference: await podferryImage(), config, archive: join(dir, 'podferry.tar') };
  await writeArchive(own, work);
  await rm(work, { recursive: true });
  return [pause, busybox, own, ...Object.values(await testImages(signal))].map(({ archive }) => archive);
}
