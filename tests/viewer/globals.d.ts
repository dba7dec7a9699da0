declare const uPlot: any; // index.html loads it from vendor/
