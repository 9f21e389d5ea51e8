import { createReadStream, createWriteStream } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { messageOf } from '../../common/logger.js';
import { rootPartitionOf } from './inspect.js';
import { checkFileCount, checkUnpackedSize } from './limits.js';
import { runProgram } from './program.js';

const SQUASHFS = 'root.squashfs';
/** A regular file in the long listing, with its size. */
const LISTED_FILE = /^-\S+\s+\S+\s+(\d+)\s/;
/** An ordinary account cannot make devices, which unsquashfs reports with this code after it has done all else. */
const DEVICES_LEFT_OUT = /code 2: create_inode: could not create \w+ device/;

/**
 * Makes the folder `image` of a SIF file, if it fits `maxBytes`. `path` is where to look for unsquashfs.
 * `apptainer build` would write into the result, and follow the image's links to the host's files.
 */
export async function unpackSif(
  sif: string,
  folder: string,
  { path, maxBytes, signal }: { path: string; maxBytes: number; signal: AbortSignal },
): Promise<void> {
  const { offset, length } = await rootPartitionOf(sif);
  // Copied out, since only newer releases of unsquashfs take an offset.
  const partition = createReadStream(sif, { start: offset, end: offset + length - 1 });
  await pipeline(partition, createWriteStream(join(folder, SQUASHFS)), { signal });

  const run = { cwd: folder, env: { PATH: path, LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH }, signal };
  const total = { files: 0, bytes: 0 };
  const onLine = (line: string): void => {
    total.files += 1;
    total.bytes += Number(LISTED_FILE.exec(line)?.[1] ?? 0);
    checkFileCount(total.files);
    checkUnpackedSize(total.bytes, maxBytes);
  };
  await runProgram('unsquashfs', ['-lls', SQUASHFS], { ...run, onLine });

  const options = ['-no-xattrs', '-no-progress', '-processors', '2', '-d', 'image'];
  await runProgram('unsquashfs', [...options, SQUASHFS], run).catch((error: unknown) => {
    if (!DEVICES_LEFT_OUT.test(messageOf(error))) throw error;
  });
  await runProgram('chmod', ['-R', 'u+rwX', 'image'], run);
  // Only for root does unsquashfs keep the image's owners.
  if (process.getuid?.() === 0) await runProgram('chown', ['-hR', '0:0', 'image'], run);
}
