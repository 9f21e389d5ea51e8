import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { CompilerState, Extractor, ExtractorConfig } from '@microsoft/api-extractor';
import { ENTRY_POINTS, inRepo } from './paths.js';

export const REPORT_FILE = 'test/package/api-report.md';

const HEADER = '# The public API\n\nWritten by `npm run refresh`. A test fails when the build differs from it.\n';
const quiet = { default: { logLevel: 'none' } };

function configFor(types, folder) {
  return ExtractorConfig.prepare({
    packageJsonFullPath: inRepo('package.json'),
    configObject: {
      projectFolder: inRepo(),
      mainEntryPointFilePath: inRepo(types),
      newlineKind: 'lf',
      compiler: {
        overrideTsconfig: {
          compilerOptions: { module: 'nodenext', types: ['node'], skipLibCheck: true },
          files: [types],
        },
      },
      // A type that a public signature mentions can break users too, exported or not.
      apiReport: {
        enabled: true,
        reportFileName: 'entry',
        reportFolder: folder,
        reportTempFolder: folder,
        includeForgottenExports: true,
      },
      messages: { extractorMessageReporting: quiet, tsdocMessageReporting: quiet },
    },
  });
}

/** The declarations of each entry point of the build, with those that they mention. */
function extract() {
  const folder = mkdtempSync(join(tmpdir(), 'podferry-api-'));
  const configs = Object.entries(ENTRY_POINTS).map(([entry, types]) => [entry, configFor(types, folder)]);
  const compilerState = CompilerState.create(configs[0][1], {
    additionalEntryPoints: Object.values(ENTRY_POINTS).map((types) => inRepo(types)),
  });
  try {
    return configs.map(([entry, config]) => {
      Extractor.invoke(config, {
        compilerState,
        localBuild: true,
        messageCallback: (message) => {
          message.handled = true;
        },
      });
      const blocks = readFileSync(join(folder, 'entry.api.md'), 'utf8')
        .replace(/^ +\/\/ \(undocumented\)\n/gm, '')
        .split('\n\n');
      return [
        entry,
        blocks.filter((block) => /^(\/\/ @|export )/.test(block)).map((block) => block.replace('// @public\n', '')),
      ];
    });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** One report for all entry points, with each declaration once. */
export function apiReport() {
  const entries = extract();
  const isExported = (block) => /^export /m.test(block);
  const all = entries.flatMap(([, blocks]) => blocks);
  const mentioned = [...new Set(all.filter((block) => !isExported(block) && !all.includes(`export ${block}`)))];
  const sections = [
    ...entries.map(([entry, blocks]) => [entry, blocks.filter(isExported)]),
    ['Mentioned above but not exported', mentioned],
  ].filter(([, blocks]) => blocks.length > 0);
  return (
    HEADER + sections.map(([title, blocks]) => `\n## ${title}\n\n\`\`\`ts\n${blocks.join('\n\n')}\n\`\`\`\n`).join('')
  );
}

/** The exports in a report that have no doc comment. */
export const undocumentedIn = (report) =>
  [...report.matchAll(/^\/\/ .*\(undocumented\)\n(export .*)/gm)].map(([, declaration]) => declaration);
