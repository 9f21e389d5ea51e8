import { existsSync } from 'node:fs';
import { readdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';

/** The folder that Slurm's plugin was built to load PMIx from. */
const BUILT_IN_FOLDER = /\/usr\/lib\/[\w-]+\/pmix2\/lib\0/;
const LINK = 'pmix';

/** Points the plugin at a link beside it. The new name is padded to the length of the old. */
async function redirect(plugin: string, folder: string): Promise<void> {
  const content = await readFile(plugin, 'latin1');
  const redirected = content.replace(BUILT_IN_FOLDER, (old) => `$ORIGIN/${LINK}`.padEnd(old.length, '\0'));
  await writeFile(plugin, redirected, 'latin1');
  const link = join(dirname(plugin), LINK);
  if (!existsSync(link)) await symlink(relative(dirname(plugin), folder), link);
}

/** Lets an unpacked Slurm use the PMIx that was unpacked with it. */
export async function relocatePmix(root: string): Promise<void> {
  const files = (await readdir(root, { recursive: true })).map((file) => join(root, file));
  const library = files.find((file) => /\/pmix2\/lib\/libpmix\.so\.[\d.]+$/.test(file));
  if (library === undefined) return;
  const folder = dirname(library);
  // Only the package for developers has the name that the plugin asks for.
  if (!existsSync(join(folder, 'libpmix.so'))) await symlink(library, join(folder, 'libpmix.so'));
  for (const plugin of files.filter((file) => /\/mpi_pmix_v\d+\.so$/.test(file))) await redirect(plugin, folder);
}
