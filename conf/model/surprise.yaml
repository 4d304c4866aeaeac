name: surprise
lasting_weight: 0.35  # of levels and activity, beside a row's own jump
takes: anything
default_features: {log: raw}
