// `npm run refresh`: rewrites the checked-in files that are derived from the code and the chart.
import { writeFileSync } from 'node:fs';
import { jsonSchemaText, SCHEMA_FILE } from '../cli/json-schema.js';
import { plainManifests } from '../deploy/chart.js';
import { apiReport, REPORT_FILE } from './api-report.js';
import { inRepo } from './paths.js';

for (const [file, text] of Object.entries({
  [SCHEMA_FILE]: await jsonSchemaText(),
  ...(await plainManifests()),
  [REPORT_FILE]: apiReport(),
})) {
  writeFileSync(inRepo(file), text);
  console.log(`wrote ${file}`);
}
